#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/json/json.h"

namespace prefopt {

namespace jinja {
struct Statement;
}

struct TemplateSources {
  std::string origin;  ///< where the templates come from, for error messages
  std::optional<std::string> standard;
  std::optional<std::string> for_tools;  ///< used instead when a row has tools
};

/// Renders conversations as transformers' `apply_chat_template` does. Safe to use from several threads.
class ChatTemplate {
 public:
  /// Parses the templates. They see `now` as the current time, so that one run has one date.
  ChatTemplate(const TemplateSources& sources, Json special_tokens, std::time_t now);

  /// Renders a conversation. The object `variables` holds `tools` and a row's `chat_template_kwargs`.
  [[nodiscard]] std::string render(const Json& messages, bool add_generation_prompt,
                                   const Json& variables = Json::object()) const;

  /// A value as a template's `tojson` prints it.
  static std::string to_json(const Json& value);
  /// Whether the template's source contains `word`. If not, it cannot handle a role or key of that name.
  [[nodiscard]] bool mentions(std::string_view word) const;
  /// Whether the template uses `key` after a dot or in quotes, and not only in its prose.
  [[nodiscard]] bool reads_key(std::string_view key) const { return keys_.contains(key); }

 private:
  std::set<std::string, std::less<>> words_;
  std::set<std::string, std::less<>> keys_;
  std::string origin_;
  std::shared_ptr<const jinja::Statement> standard_;
  std::shared_ptr<const jinja::Statement> for_tools_;
  Json special_tokens_;
  std::time_t now_;
};

}  // namespace prefopt
