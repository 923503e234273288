#include <map>

#include "text/alphabet.h"
#include "text/bpe.h"
#include "text/component.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/vocabulary.h"

namespace prefopt {
namespace {

/// The pipeline of the `tokenizers` library: added tokens, normaliser, pre-tokeniser, model.
class JsonVocabulary final : public Vocabulary {
 public:
  explicit JsonVocabulary(const LargeJson& spec)
      : normalizer_(member(spec, "normalizer")),
        pre_tokenizer_(member(spec, "pre_tokenizer")),
        bpe_(spec.at("model")) {
    for (const LargeJson& entry : member(spec, "added_tokens")) {
      AddedToken token = read_added_token(entry, checked_token(entry.at("id")));
      added_ids_[token.content] = token.id;
      added_contents_[token.id] = token.content;
      const bool normalized = member_or(entry, "normalized", false);
      if (normalized) token.content = normalizer_(token.content);
      (normalized ? normalized_tokens_ : raw_tokens_).add(std::move(token));
    }
    for (const LargeJson& part : flatten_component(member(spec, "post_processor"), "processors")) {
      add_post_processor(part);
    }
  }

  [[nodiscard]] Tokens encode(std::string_view text) const override {
    Tokens tokens;
    for (const auto& [raw, id] : raw_tokens_.split(text)) {
      if (id) {
        tokens.push_back(*id);
      } else {
        encode_normalized(normalizer_(raw), raw.data() == text.data(), tokens);
      }
    }
    return tokens;
  }

  [[nodiscard]] std::string bytes_of(Token id) const override {
    if (const auto added = added_contents_.find(id); added != added_contents_.end()) return added->second;
    return pre_tokenizer_.is_byte_level() ? from_byte_alphabet(bpe_.piece(id)) : from_piece(bpe_.piece(id));
  }

  [[nodiscard]] std::optional<Token> find(const std::string& token) const override {
    const auto added = added_ids_.find(token);
    return added != added_ids_.end() ? added->second : bpe_.find(token);
  }

 private:
  void encode_normalized(std::string_view text, bool at_start, Tokens& tokens) const {
    for (const auto& [part, id] : normalized_tokens_.split(text)) {
      if (id) {
        tokens.push_back(*id);
        continue;
      }
      for (const std::string& word :
           pre_tokenizer_(std::string(part), at_start && part.data() == text.data())) {
        bpe_.encode(word, tokens);
      }
    }
  }

  void add_post_processor(const LargeJson& spec) {
    const auto type = spec.at("type").get<std::string>();
    if (type == "ByteLevel") return;  // It only adjusts offsets.
    if (type != "TemplateProcessing") {
      throw InputError("the post-processor {} is not supported (supported: TemplateProcessing, ByteLevel)",
                       type);
    }
    Tokens before;
    Tokens* side = &before;
    for (const LargeJson& item : spec.at("single")) {
      if (item.contains("Sequence")) {
        side = &suffix;
        continue;
      }
      const auto name = item.at("SpecialToken").at("id").get<std::string>();
      for (const LargeJson& id : spec.at("special_tokens").at(name).at("ids")) {
        side->push_back(checked_token(id));
      }
    }
    prefix.insert(prefix.begin(), before.begin(), before.end());
  }

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  Bpe bpe_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  std::map<std::string, Token> added_ids_;
  std::map<Token, std::string> added_contents_;
};

}  // namespace

std::unique_ptr<Vocabulary> read_tokenizer_json(const fs::path& path) {
  const auto spec = read_json_object<LargeJson>(path);
  return in_json_file(path, [&] { return std::make_unique<JsonVocabulary>(spec); });
}

}  // namespace prefopt
