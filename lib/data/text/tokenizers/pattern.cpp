#include "data/text/tokenizers/pattern.h"

#include <oniguruma.h>

#include <array>

#include "base/text/unicode.h"
#include "base/work_budget.h"

namespace prefopt {
namespace {

const OnigUChar* bytes_of(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string describe(int code, OnigErrorInfo* info = nullptr) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  onig_error_code_to_str(message.data(), code, info);
  return reinterpret_cast<const char*>(message.data());
}

/// Searches, and charges backtracking to the WorkBudget. Oniguruma does not report how often it backtracked,
/// so a search that hits its retry limit restarts with four times the limit, which is charged first.
int search_within_budget(OnigRegex regex, std::string_view text, size_t from, OnigRegion* region) {
  thread_local const std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits(onig_new_match_param(),
                                                                                       onig_free_match_param);
  constexpr uint64_t kFreeRetries = 256;
  const OnigUChar* const last = bytes_of(text) + text.size();
  for (uint64_t retries = kFreeRetries;; WorkBudget::spend_steps(retries *= 4)) {
    onig_set_retry_limit_in_search_of_match_param(limits.get(), retries);
    const int found = onig_search_with_param(regex, bytes_of(text), last, bytes_of(text) + from, last, region,
                                             ONIG_OPTION_NONE, limits.get());
    if (found != ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER) return found;
  }
}

}  // namespace

Pattern Pattern::regex(const std::string& source, Dialect dialect) {
  [[maybe_unused]] static const int initialised = [] {
    OnigEncoding utf8 = ONIG_ENCODING_UTF8;
    return onig_initialize(&utf8, 1);
  }();
  OnigRegex compiled = nullptr;
  OnigErrorInfo info{};
  const int status = onig_new(&compiled, bytes_of(source), bytes_of(source) + source.size(), ONIG_OPTION_NONE,
                              ONIG_ENCODING_UTF8,
                              dialect == Dialect::python ? ONIG_SYNTAX_PYTHON : ONIG_SYNTAX_DEFAULT, &info);
  if (status != ONIG_NORMAL) {
    throw InputError("the regular expression \"{}\" is not valid: {}", excerpt(source),
                     describe(status, &info));
  }
  Pattern pattern;
  pattern.regex_.reset(compiled, onig_free);
  return pattern;
}

Pattern Pattern::from_json(const LargeJson& spec) {
  if (spec.contains("Regex")) return regex(spec.at("Regex").get<std::string>());
  Pattern pattern;
  pattern.literal_ = spec.at("String").get<std::string>();
  if (pattern.literal_.empty()) throw InputError("an empty pattern is not supported");
  return pattern;
}

bool Pattern::occurs_in(std::string_view text) const {
  return search_within_budget(regex_.get(), text, 0, nullptr) >= 0;
}

std::vector<Pattern::Part> Pattern::cut(std::string_view text) const {
  const auto release = [](OnigRegion* region) { onig_region_free(region, 1); };
  const std::unique_ptr<OnigRegion, decltype(release)> region(regex_ ? onig_region_new() : nullptr);
  WorkBudget::spend_steps(text.size());
  std::vector<Part> parts;
  size_t taken = 0;
  for (size_t from = 0; from < text.size();) {
    size_t begin = 0;
    size_t end = 0;
    if (regex_) {
      const int found = search_within_budget(regex_.get(), text, from, region.get());
      if (found == ONIG_MISMATCH) break;
      if (found < 0)
        throw InputError("the tokenizer's regular expression gave up on this text: {}", describe(found));
      begin = region->beg[0];
      end = region->end[0];
    } else {
      begin = find_text(text, literal_, from);
      if (begin == std::string_view::npos) break;
      end = begin + literal_.size();
    }
    if (begin > taken) parts.push_back({text.substr(taken, begin - taken), false});
    if (end > begin) parts.push_back({text.substr(begin, end - begin), true});
    taken = end;
    from = end > begin || end == text.size() ? end : end + first_character(text.substr(end)).bytes;
  }
  if (taken < text.size()) parts.push_back({text.substr(taken), false});
  return parts;
}

}  // namespace prefopt
