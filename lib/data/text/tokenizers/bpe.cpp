#include "data/text/tokenizers/bpe.h"

#include <algorithm>

#include "base/text/unicode.h"
#include "data/text/tokenizers/alphabet.h"

namespace prefopt {
namespace {

void refuse_unsupported(const LargeJson& spec) {
  const auto type = member_or<std::string>(spec, "type", spec.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") throw InputError("the tokenizer model {} is not supported (supported: BPE)", type);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member_or<std::string>(spec, key, "").empty()) throw InputError("BPE with {} is not supported", key);
  }
  if (member_or(spec, "dropout", 0.0) != 0)
    throw InputError("BPE with dropout is not supported; set it to null");
}

}  // namespace

Token checked_token(const LargeJson& id) {
  if (!id.is_number_integer() || id.get<int64_t>() < 0 || id.get<int64_t>() >= kMaxVocabulary)
    throw InputError("the token id {} is not a whole number from 0 to {}", excerpt(id.dump()),
                     kMaxVocabulary - 1);
  return id.get<Token>();
}

Bpe::Bpe(const LargeJson& spec)
    : merges_(spec.contains("merges") ? spec["merges"].size() : 0),
      fuse_unknown_(member_or(spec, "fuse_unk", false)),
      ignore_merges_(member_or(spec, "ignore_merges", false)) {
  refuse_unsupported(spec);
  const LargeJson& vocabulary = spec.at("vocab");
  ids_.reserve(vocabulary.size());
  for (const auto& [piece, number] : vocabulary.items()) {
    const Token id = checked_token(number);
    ids_.emplace(piece, id);
    pieces_.resize(std::max<size_t>(pieces_.size(), id + 1));
    pieces_[id] = piece;
  }
  read_merges(spec.at("merges"));
  for (char32_t code = 0; code < early_characters_.size(); ++code) {
    std::string character;
    append_utf8(character, code);
    early_characters_[code] = find(character);
  }
  if (const auto name = member_or<std::string>(spec, "unk_token", ""); !name.empty()) {
    unknown_ = find(name);
    if (!unknown_) throw InputError("the unk_token \"{}\" is not in the vocabulary", excerpt(name));
  }
  if (member_or(spec, "byte_fallback", false)) {
    for (size_t byte = 0; byte < byte_fallback_.size(); ++byte)
      byte_fallback_[byte] = find(byte_token_name(byte));
  }
}

void Bpe::read_merges(const LargeJson& merges) {
  word_start_ = find(kSpaceMark);
  for (const LargeJson& merge : merges) {
    std::string left = (merge.is_array() ? merge.at(0) : merge).get<std::string>();
    std::string right;
    if (merge.is_array()) {
      right = merge.at(1).get<std::string>();
    } else if (const size_t space = left.find(' '); space != std::string::npos) {
      right = left.substr(space + 1);
      left.resize(space);
    }
    const auto a = find(left);
    const auto b = find(right);
    const auto result = find(left + right);
    if (!a || !b || !result)
      throw InputError("the merge {} uses a token that is not in the vocabulary", excerpt(merge.dump()));
    merges_.add(*a, *b, *result);
    if (right.starts_with(kSpaceMark) && !left.ends_with(kSpaceMark)) word_start_.reset();
  }
}

std::optional<Token> Bpe::find(std::string_view piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Bpe::piece(Token id) const {
  return static_cast<size_t>(id) < pieces_.size() ? std::string_view(pieces_[id]) : std::string_view();
}

Tokens Bpe::characters_of(std::string_view word) const {
  Tokens symbols;
  symbols.reserve(word.size());
  bool after_unknown = false;
  for (size_t bytes = 0; !word.empty(); word.remove_prefix(bytes)) {
    const Character first = first_character(word);
    bytes = first.bytes;
    const std::string_view character = word.substr(0, bytes);
    const bool fuses = std::exchange(after_unknown, false) && fuse_unknown_;
    if (const auto id =
            first.code < early_characters_.size() ? early_characters_[first.code] : find(character)) {
      symbols.push_back(*id);
    } else if (std::ranges::all_of(character,
                                   [&](unsigned char byte) { return byte_fallback_[byte].has_value(); })) {
      for (const unsigned char byte : character) symbols.push_back(byte_fallback_[byte].value_or(0));
    } else if (unknown_) {
      if (!fuses) symbols.push_back(*unknown_);
      after_unknown = true;
    }
  }
  return symbols;
}

void Bpe::encode(std::string_view word, Tokens& tokens) const {
  if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) {
    tokens.push_back(*whole);
    return;
  }
  const Tokens symbols = characters_of(word);
  auto start = symbols.begin();
  for (auto at = start; word_start_ && at != symbols.end(); ++at) {
    if (*at == word_start_ && at != start && *(at - 1) != word_start_)
      merges_.apply({std::exchange(start, at), at}, tokens);
  }
  merges_.apply({start, symbols.end()}, tokens);
}

}  // namespace prefopt
