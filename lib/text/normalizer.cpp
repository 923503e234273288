#include "text/normalizer.h"

#include <utf8proc.h>

#include <cstdlib>
#include <map>
#include <memory>

#include "text/component.h"
#include "text/pattern.h"

namespace prefopt {
namespace {

using Rewrite = std::function<std::string(const std::string&)>;

std::string normal_form(const std::string& text, int form) {
  utf8proc_uint8_t* mapped = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                                 &mapped, static_cast<utf8proc_option_t>(form | UTF8PROC_STABLE));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) throw InputError("the text cannot be normalised: {}", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(mapped), static_cast<size_t>(size)};
}

Rewrite make_rewrite(const LargeJson& spec) {
  const auto type = spec.at("type").get<std::string>();
  if (type == "Prepend") {
    return [prefix = spec.at("prepend").get<std::string>()](const std::string& text) {
      return text.empty() ? text : prefix + text;
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::from_json(spec.at("pattern")),
            content = spec.at("content").get<std::string>()](const std::string& text) {
      std::string replaced;
      for (const auto& [stretch, matched] : pattern.cut(text)) replaced += matched ? content : stretch;
      return replaced;
    };
  }
  const std::map<std::string, int> forms{{"NFC", UTF8PROC_COMPOSE},
                                         {"NFD", UTF8PROC_DECOMPOSE},
                                         {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
                                         {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}};
  if (forms.contains(type)) {
    return [form = forms.at(type)](const std::string& text) { return normal_form(text, form); };
  }
  throw InputError("the normalizer {} is not supported (supported: Prepend, Replace, NFC, NFD, NFKC, NFKD)",
                   type);
}

}  // namespace

Normalizer::Normalizer(const LargeJson& spec) {
  for (const LargeJson& part : flatten_component(spec, "normalizers")) steps_.push_back(make_rewrite(part));
}

std::string Normalizer::operator()(std::string_view text) const {
  std::string normalized(text);
  for (const Rewrite& step : steps_) normalized = step(normalized);
  return normalized;
}

}  // namespace prefopt
