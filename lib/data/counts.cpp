#include "data/counts.h"

#include <fmt/ranges.h>

#include <array>

#include "base/quantities.h"

namespace prefopt {
namespace {

struct DropName {
  const char* key;
  const char* words;
};

constexpr std::array<DropName, 7> kDropNames{{
    {"malformed", "malformed"},
    {"no_prompt", "no prompt token"},
    {"no_answer", "no answer token"},
    {"identical_answers", "identical answers"},
    {"identical_after_cut", "identical answers after the cut"},
    {"user_turn_in_answer", "a user's turn in an answer"},
    {"not_sampled", "not in the sample"},
}};

}  // namespace

std::string list_first_rows(std::span<const int64_t> rows) {
  constexpr size_t kMostShown = 8;
  return fmt::format("row {}{}", fmt::join(rows.first(std::min(rows.size(), kMostShown)), ", "),
                     rows.size() > kMostShown ? ", ..." : "");
}

void Counts::append(const Counts& later) {
  const auto extend = [&](std::vector<int64_t>& numbers, const std::vector<int64_t>& more) {
    for (const int64_t row : more) numbers.push_back(rows + row);
  };
  for (const auto& [shape, count] : later.shapes) shapes[shape] += count;
  for (const auto& [reason, numbers] : later.dropped) extend(dropped[reason], numbers);
  extend(prompts_cut, later.prompts_cut);
  extend(answers_cut, later.answers_cut);
  extend(special_tokens, later.special_tokens);
  rows += later.rows;
}

int64_t Counts::kept() const {
  int64_t count = rows;
  for (const auto& entry : dropped) count -= std::ssize(entry.second);
  return count;
}

std::string Counts::describe(bool list_rows) const {
  std::vector<std::string> names;
  for (const auto& [shape, count] : shapes)
    names.push_back(shapes.size() > 1 ? fmt::format("{} {}", count, shape) : shape);
  std::string text = fmt::format("{} of {} kept", kept(), counted(rows, "row"));
  if (!names.empty()) text += fmt::format(" ({})", fmt::join(names, ", "));
  const auto add = [&](std::string_view what, std::span<const int64_t> numbers) {
    if (numbers.empty()) return;
    text += fmt::format("{}{} {}", list_rows ? "\n  " : "; ", numbers.size(), what);
    if (list_rows) text += ": " + list_first_rows(numbers);
  };
  for (const auto& [reason, numbers] : dropped) {
    add(fmt::format("dropped ({})", kDropNames.at(static_cast<size_t>(reason)).words), numbers);
  }
  add("with the prompt cut", prompts_cut);
  add("with an answer cut", answers_cut);
  add("with a special token in a message", special_tokens);
  return text;
}

Json Counts::summary() const {
  Json reasons;
  for (const DropName& name : kDropNames) reasons[name.key] = 0;
  for (const auto& [reason, numbers] : dropped)
    reasons[kDropNames.at(static_cast<size_t>(reason)).key] = numbers.size();
  return {{"rows", rows},
          {"kept", kept()},
          {"dropped", reasons},
          {"prompts_cut", prompts_cut.size()},
          {"answers_cut", answers_cut.size()},
          {"special_tokens", special_tokens.size()},
          {"shapes", shapes}};
}

}  // namespace prefopt
