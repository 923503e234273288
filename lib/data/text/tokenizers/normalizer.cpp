#include "data/text/tokenizers/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text/unicode.h"
#include "base/work_budget.h"
#include "data/text/tokenizers/component.h"
#include "data/text/tokenizers/pattern.h"

namespace prefopt {
namespace {

using Rewrite = Normalizer::Rewrite;

void check_growth(size_t bytes, size_t most_bytes) {
  if (bytes > most_bytes)
    throw InputError(
        "the tokenizer's normalizer makes this text longer than the limit of {} bytes; check tokenizer.json",
        most_bytes);
}

/// Normalises like utf8proc_map(), which takes quadratic time to order a run of combining marks.
std::string normal_form(const std::string& text, int form, size_t most_bytes) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return text;
  const auto options = static_cast<utf8proc_option_t>(form | UTF8PROC_STABLE);
  std::vector<utf8proc_int32_t> codes;
  for (std::string_view rest = text; !rest.empty();) {
    const Character character = first_character(rest);
    if (!character.valid) throw InputError("the text cannot be normalised: it is not valid UTF-8");
    rest.remove_prefix(character.bytes);
    std::array<utf8proc_int32_t, 32> parts{};  // No character has more than 18.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code), parts.data(),
                                               std::ssize(parts), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    check_growth(codes.size(), most_bytes);
  }
  const auto combining_class = [](utf8proc_int32_t code) {
    return utf8proc_get_property(code)->combining_class;
  };
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::ranges::find(run, codes.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == run ? end + 1 : end;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  std::string normal;
  for (const utf8proc_int32_t code : codes) append_utf8(normal, code);
  return normal;
}

Rewrite make_rewrite(const LargeJson& spec) {
  const auto type = spec.at("type").get<std::string>();
  if (type == "Prepend") {
    return [prefix = spec.at("prepend").get<std::string>()](const std::string& text, size_t) {
      return text.empty() ? text : prefix + text;
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern::from_json(spec.at("pattern")),
            content = spec.at("content").get<std::string>()](const std::string& text, size_t most_bytes) {
      std::string replaced;
      for (const auto& [piece, matched] : pattern.cut(text))
        check_growth(replaced.append(matched ? content : piece).size(), most_bytes);
      return replaced;
    };
  }
  const std::map<std::string, int> forms{{"NFC", UTF8PROC_COMPOSE},
                                         {"NFD", UTF8PROC_DECOMPOSE},
                                         {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
                                         {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}};
  if (forms.contains(type)) {
    return [form = forms.at(type)](const std::string& text, size_t most_bytes) {
      return normal_form(text, form, most_bytes);
    };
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
  const size_t most_bytes = std::min(1024 + 32 * text.size(), std::max(text.size(), size_t{64} << 20));
  for (const Rewrite& step : steps_) {
    normalized = step(normalized, most_bytes);
    check_growth(normalized.size(), most_bytes);
    WorkBudget::spend_steps(normalized.size());
  }
  return normalized;
}

}  // namespace prefopt
