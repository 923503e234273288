#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "hub/model_source.h"
#include "text/chat_template.h"
#include "text/vocabulary.h"

namespace prefopt {

/// A model's vocabulary, special tokens and chat template.
class Tokenizer {
 public:
  /// `template_file` replaces the source's chat template.
  explicit Tokenizer(const ModelSource& source, const std::optional<fs::path>& template_file = std::nullopt);

  /// Recognises special tokens in the text, and adds none.
  [[nodiscard]] Tokens encode(std::string_view text) const { return vocabulary_->encode(text); }
  /// For plain text: starts with the tokenizer's own special tokens, once.
  [[nodiscard]] Tokens encode_with_prefix(std::string_view text) const;
  /// Shows every token, special ones included.
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;

  [[nodiscard]] const Tokens& suffix() const { return vocabulary_->suffix; }
  [[nodiscard]] std::optional<Token> bos() const { return special_id("bos_token"); }
  [[nodiscard]] std::optional<Token> eos() const { return special_id("eos_token"); }

  [[nodiscard]] bool has_chat_template() const { return templates_.standard.has_value(); }
  /// Parses the template; throws an InputError if there is none. Text rows never need it.
  [[nodiscard]] ChatTemplate chat_template(std::time_t now) const;

  /// The contents, by file name, that make a saved model load with this tokenizer and template.
  [[nodiscard]] const std::map<std::string, std::string>& files() const { return files_; }

 private:
  [[nodiscard]] std::optional<Token> special_id(const std::string& role) const;
  void read_templates(const ModelSource& source, const Json& config,
                      const std::optional<fs::path>& template_file);

  std::string name_;
  std::unique_ptr<Vocabulary> vocabulary_;
  Json special_tokens_ = Json::object();  ///< role, such as "eos_token", to text
  TemplateSources templates_;
  std::map<std::string, std::string> files_;
};

inline bool has_tokenizer(const ModelSource& source) {
  return source.find("tokenizer.json") || source.find("tokenizer.model");
}

}  // namespace prefopt
