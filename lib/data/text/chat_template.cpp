#include "data/text/chat_template.h"

#include "base/json/json_builder.h"
#include "data/text/jinja/parser.h"
#include "data/text/jinja/renderer.h"

namespace prefopt {

ChatTemplate::ChatTemplate(const TemplateSources& sources, Json special_tokens, std::time_t now)
    : origin_(sources.origin), special_tokens_(std::move(special_tokens)), now_(now) {
  const auto parse = [&](const std::string& source) {
    return at_place(origin_, [&] { return std::make_shared<const jinja::Statement>(jinja::parse(source)); });
  };
  standard_ = parse(sources.standard.value_or(""));
  for_tools_ = sources.for_tools ? parse(*sources.for_tools) : standard_;
  std::string word;
  char before = ' ';
  for (const char c : fmt::format("{} {} ", sources.standard.value_or(""), sources.for_tools.value_or(""))) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_') {
      word += c;
      continue;
    }
    if (before == '.' || (before == c && (c == '"' || c == '\''))) keys_.insert(word);
    words_.insert(std::exchange(word, {}));
    before = c;
  }
}

std::string ChatTemplate::to_json(const Json& value) {
  static const jinja::Statement printer = jinja::parse("{{ value | tojson }}");
  return jinja::render(printer, {{"value", value}}, 0);
}

bool ChatTemplate::mentions(std::string_view word) const { return words_.contains(word); }

std::string ChatTemplate::render(const Json& messages, bool add_generation_prompt,
                                 const Json& variables) const {
  JsonMembers members{{"tools", nullptr}, {"documents", nullptr}};
  for (const Json* named : {&special_tokens_, &variables}) {
    for (const auto& [name, value] : named->items()) members.emplace_back(name, value);
  }
  members.emplace_back("messages", messages);
  members.emplace_back("add_generation_prompt", add_generation_prompt);
  const Json context = make_object(std::move(members));
  return at_place(origin_, [&] {
    return jinja::render(context["tools"].is_null() ? *standard_ : *for_tools_, context, now_);
  });
}

}  // namespace prefopt
