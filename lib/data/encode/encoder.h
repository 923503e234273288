#pragma once

#include <ctime>
#include <mutex>
#include <optional>

#include "base/crypto/hash.h"
#include "data/example.h"
#include "data/rows/row.h"
#include "data/text/tokenizer.h"

namespace prefopt {

/// The error for a tokenizer that can encode no row of some form. Skipping bad rows would only hide it.
class UnusableTokenizer : public InputError {
 public:
  using InputError::InputError;
};

/// The settings that decide a row's tokens.
struct Encoding {
  SpecialTokens special_tokens = SpecialTokens::parse;
  bool has_reward_head = false;     ///< whether each answer is one text, of which only the end is read
  std::optional<Token> pad{};       ///< the padding token; a reward is read at the last other token
  bool lets_template_drop = false;  ///< whether a part that the template does not print is allowed
};

/// Turns rows into token ids. Safe to use from several threads.
class Encoder {
 public:
  /// `model_eos` is the fallback for a tokenizer that names no EOS.
  Encoder(const Tokenizer& tokenizer, int64_t vocabulary_size, std::optional<Token> model_eos = std::nullopt);

  /// Tokenises each whole text, never its pieces, so that the model sees what it would see in use. The prompt
  /// is the longest run of tokens that the prompt and every answered text start with. Only the assistant's
  /// tokens have a weight.
  [[nodiscard]] Encoded encode(const Row& row, const Encoding& encoding, RowFindings& findings) const;
  /// Tokenises the prompt alone, as a model gets it for generation. Refuses a prompt of no tokens.
  [[nodiscard]] Tokens encode_prompt(const Row& row, const Encoding& encoding = {}) const;

  /// Adds to `digest` everything that encode() depends on.
  void describe_to(Digest& digest) const;

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  /// Discards the parsed template, so that a change to the tokenizer's template takes effect.
  void reload_template() { chat_template_.reset(); }

  /// The padding token of a reward model. The default is the tokenizer's, or else the EOS.
  std::optional<Token> pad;

 private:
  [[nodiscard]] Encoded encode_text(const Row& row, std::string_view escape) const;
  [[nodiscard]] Encoded encode_messages(const Row& row, const Encoding& encoding, std::string_view escape,
                                        RowFindings& findings) const;
  /// Removes a trailing EOS from the assistant's messages, since the template adds one.
  [[nodiscard]] Row without_endings(Row row) const;
  [[nodiscard]] Encoded copy_ids(const Row& row) const;
  [[nodiscard]] const ChatTemplate& chat_template() const;
  void check_id(int64_t id) const;

  const Tokenizer& tokenizer_;
  int64_t vocabulary_size_;
  std::optional<Token> eos_;
  std::string eos_text_;
  std::time_t now_ = std::time(nullptr);
  mutable std::mutex mutex_;
  mutable std::optional<ChatTemplate> chat_template_;  ///< parsed when the first conversation needs it
};

}  // namespace prefopt
