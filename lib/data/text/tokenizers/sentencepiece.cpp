#include <sentencepiece_processor.h>

#include <algorithm>

#include "base/text/unicode.h"
#include "data/text/tokenizers/alphabet.h"
#include "data/text/tokenizers/vocabulary.h"

namespace prefopt {
namespace {

/// A private-use character, with which no piece merges.
constexpr std::string_view kSentinel = "\xF4\x8F\xBF\xBD";

class SentencePieceVocabulary final : public Vocabulary {
 public:
  SentencePieceVocabulary(const fs::path& path, const Json& config, const ConfiguredTokens& configured)
      : space_at_start_(member_or(config, "add_prefix_space", true)),
        space_after_tokens_(space_at_start_ && member_or(config, "legacy", true)) {
    if (!processor_.Load(path.string()).ok()) {
      throw InputError("not a sentencepiece model; copy it again, or use the model's tokenizer.json");
    }
    sentinel_tokens_ = processor_.EncodeAsIds(kSentinel).size();
    for (const std::string& name : configured.named) {
      if (const auto id = find_piece(name)) add({.content = name, .id = *id, .special = true});
    }
    for (const AddedToken& token : configured.listed) add(token);
    if (member_or(config, "add_bos_token", true) && processor_.bos_id() >= 0) prefix = {processor_.bos_id()};
    if (member_or(config, "add_eos_token", false) && processor_.eos_id() >= 0) suffix = {processor_.eos_id()};
  }

  [[nodiscard]] std::string bytes_of(Token id) const override {
    if (const auto added = added_contents.find(id); added != added_contents.end()) return added->second;
    return id < processor_.GetPieceSize() ? from_piece(processor_.IdToPiece(id)) : "";
  }

  [[nodiscard]] std::optional<Token> find(const std::string& token) const override {
    const auto added =
        std::ranges::find_if(added_contents, [&](const auto& entry) { return entry.second == token; });
    return added != added_contents.end() ? added->first : find_piece(token);
  }

 private:
  [[nodiscard]] Tokens encode_part(std::string_view part, bool at_start,
                                   std::string_view escape) const override {
    // sentencepiece puts a space before every text. Where none is wanted, kSentinel takes it and is dropped.
    const bool spaced = at_start ? space_at_start_ : space_after_tokens_;
    const auto ids =
        processor_.EncodeAsIds(std::string(spaced ? "" : kSentinel).append(replace_all(part, escape, "")));
    const auto dropped = static_cast<ptrdiff_t>(spaced ? 0 : std::min(sentinel_tokens_, ids.size()));
    return {ids.begin() + dropped, ids.end()};
  }

  [[nodiscard]] std::optional<Token> find_piece(const std::string& piece) const {
    const Token id = processor_.PieceToId(piece);
    return processor_.IdToPiece(id) == piece ? std::optional(id) : std::nullopt;
  }

  void add(const AddedToken& token) {
    added_contents[token.id] = token.content;
    separators_.add(token);
    if (token.special) special_tokens.add(token);
  }

  sentencepiece::SentencePieceProcessor processor_;
  bool space_at_start_;
  bool space_after_tokens_;
  size_t sentinel_tokens_ = 0;
};

}  // namespace

std::unique_ptr<Vocabulary> read_sentencepiece(const fs::path& path, const Json& config,
                                               const ConfiguredTokens& configured) {
  return in_json_file(path,
                      [&] { return std::make_unique<SentencePieceVocabulary>(path, config, configured); });
}

}  // namespace prefopt
