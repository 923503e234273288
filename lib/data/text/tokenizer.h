#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "data/hub/model_source.h"
#include "data/text/chat_template.h"
#include "data/text/tokenizers/vocabulary.h"

namespace prefopt {

/// The folder of a model's chat templates other than the default.
inline constexpr const char* kAdditionalTemplates = "additional_chat_templates";

/// The tokens that the built-in ChatML template needs.
inline constexpr std::array kChatMlTokens{"<|im_start|>", "<|im_end|>"};

/// Whether `model.chat_template` names the built-in template, and no file.
inline bool is_chatml(const std::optional<fs::path>& template_file) {
  return template_file == "chatml" && !fs::is_regular_file("chatml");
}

/// A model's vocabulary, special tokens and chat template.
class Tokenizer {
 public:
  /// Loads a model's tokenizer. `template_file` replaces its chat template. `chatml` also adds the tokens
  /// that it lacks.
  explicit Tokenizer(const ModelSource& source, const std::optional<fs::path>& template_file = std::nullopt);

  /// Tokenises `text`, recognising special tokens and adding none. See Vocabulary::encode() for `escape`.
  [[nodiscard]] Tokens encode(std::string_view text, std::string_view escape = {}) const {
    EncodedParts known;
    return encode(text, escape, known);
  }
  /// The same for one of several texts that have parts in common, such as those of a conversation.
  [[nodiscard]] Tokens encode(std::string_view text, std::string_view escape, EncodedParts& known) const {
    return vocabulary_->encode(text, escape, known);
  }
  /// Tokenises plain text, with the tokenizer's leading special tokens, such as the BOS, exactly once.
  [[nodiscard]] Tokens encode_with_prefix(std::string_view text, std::string_view escape = {}) const;
  /// Decodes tokens to text, special tokens included.
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;

  /// Decodes the start of a turn. The space that SentencePiece puts before any text is not a part of it.
  [[nodiscard]] std::string decode_turn(std::span<const Token> tokens) const;

  [[nodiscard]] const Tokens& suffix() const { return vocabulary_->suffix; }
  [[nodiscard]] std::optional<Token> bos() const { return special_id("bos_token"); }
  [[nodiscard]] std::optional<Token> eos() const { return special_id("eos_token"); }
  [[nodiscard]] std::optional<Token> pad() const { return special_id("pad_token"); }
  /// The tokens that were added for ChatML, which the model has never seen.
  [[nodiscard]] const Tokens& new_tokens() const { return new_tokens_; }
  [[nodiscard]] const AddedTokens& special_tokens() const { return vocabulary_->special_tokens; }
  /// The added token with which the chat template ends the assistant's turn, if there is one.
  [[nodiscard]] std::optional<Token> end_of_turn() const;
  /// The tokens that a model learns to end its answers with: the EOS and the end of a turn.
  [[nodiscard]] Tokens answer_endings() const;

  [[nodiscard]] bool has_chat_template() const { return templates_.standard.has_value(); }
  /// Parses the template; throws an InputError if there is none. Text rows never need it.
  [[nodiscard]] ChatTemplate chat_template(std::time_t now) const;

  /// Writes `arguments` into the template as defaults, so that any tool that loads the files has them.
  void set_template_defaults(const Json& arguments);
  /// Whether plain text has been through the chat template already. A special token within it proves nothing,
  /// since a user may have typed that.
  [[nodiscard]] bool is_rendered(std::string_view text) const;

  /// The files, as name to content, that make a saved model load with this tokenizer and template.
  [[nodiscard]] const std::map<std::string, std::string>& files() const { return files_; }

 private:
  [[nodiscard]] std::optional<Token> special_id(const std::string& role) const;
  void read_vocabulary(const ModelSource& source, const Json& config, const Json& token_map,
                       bool adds_chatml);
  void read_templates(const ModelSource& source, const Json& config,
                      const std::optional<fs::path>& template_file);
  /// Adds ChatML's tokens to the files that are saved, and sets its template.
  void use_chatml(Json& config);
  void read_additional_templates(const ModelSource& source);
  [[nodiscard]] std::string find_turn_opener() const;

  std::string name_;

  std::unique_ptr<Vocabulary> vocabulary_;
  Json special_tokens_ = Json::object();  ///< maps a role, such as "eos_token", to its text
  TemplateSources templates_;
  Tokens new_tokens_;
  std::string turn_opener_;  ///< the template's text between the user's message and the answer
  std::map<std::string, std::string> files_;
};

inline bool has_tokenizer(const ModelSource& source) {
  return source.find("tokenizer.json") || source.find("tokenizer.model");
}

}  // namespace prefopt
