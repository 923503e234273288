#include "config/options/reference.h"

#include "base/text/unicode.h"
#include "config/options/config_file.h"
#include "config/options/value_types.h"

namespace prefopt {
namespace {

void add_words(const Json& schema, std::vector<std::string>& words) {
  if (member(schema, "type") == "boolean") words.insert(words.end(), {"true", "false"});
  for (const Json& word : member(schema, "enum")) {
    if (word.is_string()) words.push_back(word.get<std::string>());
  }
  for (const Json& part : member(schema, "anyOf")) add_words(part, words);
}

}  // namespace

std::string options_markdown() {
  std::string page;
  std::string_view section;
  for (const Option& option : options()) {
    if (section != section_of(option.key)) {
      section = section_of(option.key);
      page += fmt::format("{}### {}\n\n| key | default | values | meaning |\n|---|---|---|---|\n",
                          page.empty() ? "" : "\n", section);
    }
    page += fmt::format("| `{}` | {} | {} | {} |\n", option.key,
                        option.default_value.empty() ? "" : "`" + option.default_value + "`",
                        replace_all(option.values, fmt::format(" to {}", kLargestCount), ""), option.help);
  }
  return page;
}

Json options_schema() {
  Json sections{{"format_version", integer(1, kConfigFormat).schema}};
  Json dotted;
  for (const Option& option : options()) {
    const std::string name(section_of(option.key));
    if (!sections.contains(name))
      sections[name] = {{"type", Json::array({"object", "null"})}, {"additionalProperties", false}};
    Json& property = sections[name]["properties"][std::string(name_of(option.key))] = option.schema;
    property["description"] = option.help;
    if (const std::string& fallback = option.default_value; !fallback.empty())
      property["default"] = Json::accept(fallback) ? Json::parse(fallback) : Json(fallback);
    dotted[option.key] = {{"$ref", fmt::format("#/properties/{}/properties/{}", name, name_of(option.key))}};
  }
  sections.update(dotted);
  return {{"$schema", "http://json-schema.org/draft-07/schema#"},
          {"title", "prefopt config"},
          {"type", "object"},
          {"additionalProperties", false},
          {"properties", sections}};
}

std::vector<std::string> value_words(const Option& option) {
  std::vector<std::string> words;
  add_words(option.schema, words);
  return words;
}

}  // namespace prefopt
