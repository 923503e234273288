#include <map>

#include "base/text/unicode.h"
#include "data/text/tokenizers/alphabet.h"
#include "data/text/tokenizers/bpe.h"
#include "data/text/tokenizers/component.h"
#include "data/text/tokenizers/normalizer.h"
#include "data/text/tokenizers/pre_tokenizer.h"
#include "data/text/tokenizers/vocabulary.h"

namespace prefopt {
namespace {

/// The pipeline of the `tokenizers` library: added tokens, normaliser, pre-tokeniser, model.
class JsonVocabulary final : public Vocabulary {
 public:
  JsonVocabulary(const LargeJson& spec, const ConfiguredTokens& configured)
      : normalizer_(member(spec, "normalizer")),
        pre_tokenizer_(member(spec, "pre_tokenizer")),
        bpe_(spec.at("model")) {
    Token next_id = checked_token(spec.at("model").at("vocab").size());
    std::map<std::string, AddedToken> added;
    const auto list = [&](const AddedToken& token) {
      added_ids_[token.content] = token.id;
      added_contents[token.id] = token.content;
      next_id = std::max(next_id, token.id + 1);
      added[token.content] = token;
    };
    for (const LargeJson& entry : member(spec, "added_tokens"))
      list(read_added_token(entry, checked_token(entry.at("id"))));
    for (AddedToken token : configured.listed) {
      token.id = find(token.content).value_or(next_id);
      list(token);
    }
    for (const std::string& name : configured.named) {
      if (!added.contains(name)) list({name, find(name).value_or(next_id)});
      added[name].special = true;
    }
    for (auto& [content, token] : added) {
      if (token.special) special_tokens.add(token);
      if (token.normalized) token.content = normalizer_(content);
      (token.normalized ? normalized_tokens_ : separators_).add(token);
    }
    for (const LargeJson& part : flatten_component(member(spec, "post_processor"), "processors")) {
      add_post_processor(part);
    }
  }

  [[nodiscard]] std::string bytes_of(Token id) const override {
    if (const auto added = added_contents.find(id); added != added_contents.end()) return added->second;
    return pre_tokenizer_.is_byte_level() ? from_byte_alphabet(bpe_.piece(id)) : from_piece(bpe_.piece(id));
  }

  [[nodiscard]] std::optional<Token> find(const std::string& token) const override {
    const auto added = added_ids_.find(token);
    return added != added_ids_.end() ? added->second : bpe_.find(token);
  }

 private:
  [[nodiscard]] Tokens encode_part(std::string_view raw, bool at_start,
                                   std::string_view escape) const override {
    const std::string text = normalizer_(raw);
    Tokens tokens;
    for (const auto& [part, id] : normalized_tokens_.split(text, escape)) {
      if (id) {
        tokens.push_back(*id);
        continue;
      }
      for (const std::string& word :
           pre_tokenizer_(replace_all(part, escape, ""), at_start && part.data() == text.data())) {
        bpe_.encode(word, tokens);
      }
    }
    return tokens;
  }

  void add_post_processor(const LargeJson& spec) {
    const auto type = spec.at("type").get<std::string>();
    if (type == "ByteLevel") return;  // ByteLevel only adjusts offsets.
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
  AddedTokens normalized_tokens_;
  std::map<std::string, Token> added_ids_;
};

}  // namespace

std::unique_ptr<Vocabulary> read_tokenizer_json(const fs::path& path, const ConfiguredTokens& configured) {
  const auto spec = read_json_object<LargeJson>(path);
  return in_json_file(path, [&] { return std::make_unique<JsonVocabulary>(spec, configured); });
}

}  // namespace prefopt
