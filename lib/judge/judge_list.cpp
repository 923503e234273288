#include "judge/judge_list.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text/unicode.h"
#include "config/options/online_types.h"
#include "data/rows/columns.h"

namespace prefopt {

namespace {

std::string advise_on_column(const PromptRow& prompt) {
  return fmt::format(
      "add one, or name its column, as in {{check: number, column: NAME}}. The row's columns are: {}",
      prompt.columns.empty() ? "none" : column_names(prompt.columns));
}

}  // namespace

JudgeList::JudgeList(std::span<const JudgeConfig> configs, JudgeUse use,
                     const RewardModelOpener& open_reward_model) {
  const std::vector<std::string> names = judge_names(configs);
  for (const JudgeConfig& config : configs) {
    members_.push_back({config.check     ? checker_judge(config)
                        : config.command ? command_judge(config, use)
                        : config.url     ? endpoint_judge(config, use)
                                         : open_reward_model(config.model.value_or("")),
                        names[members_.size()], config.weight.value_or(1), config.can_pass(),
                        config.check.has_value()});
  }
}

void JudgeList::check_row(const PromptRow& prompt) const {
  const auto scores = [&](const Member& member) {
    return member.judge->applies_to(prompt) && member.weight != 0;
  };
  if (!members_.empty() && std::ranges::none_of(members_, scores))
    throw InputError("the row has no right answer for the judge; {}", advise_on_column(prompt));
}

void JudgeList::prepare(std::span<const PromptRow* const> prompts) {
  std::vector<const PromptRow*> examples;
  for (const Member& member : members_) {
    const auto found = std::ranges::find_if(
        prompts, [&](const PromptRow* prompt) { return member.judge->applies_to(*prompt); });
    if (found == prompts.end())
      throw InputError("no row has a right answer for the judge \"{}\"; {}", member.name,
                       advise_on_column(*prompts[0]));
    examples.push_back(*found);
  }
  try {
    for (size_t index = 0; const Member& member : members_) member.judge->prepare(*examples[index++]);
  } catch (const RunError& error) {
    throw InputError("it failed when it was tried on the answer \"{}\": {}", kTrialAnswer, error.what());
  }
}

void JudgeList::take_part(size_t member, AnswerGroup& group) const {
  if (group.scores.empty() && group.refusal.empty()) return;  // The judge failed or was stopped.
  group.parts[member] = std::exchange(group.scores, {});
  const std::string refusal = std::exchange(group.refusal, {});
  if (group.parts.size() < members_.size()) return;
  for (const auto& [index, part] : group.parts) {
    if (!part.empty()) group.scores.resize(part.size());
    for (size_t answer = 0; answer < part.size(); ++answer)
      group.scores[answer] += members_[index].weight * part[answer];
  }
  if (group.scores.empty()) group.refusal = refusal;
}

void JudgeList::score(std::span<AnswerGroup> groups, Subset subset, bool skips_relative) {
  for (size_t index = 0; index < members_.size(); ++index) {
    Judge& judge = *members_[index].judge;
    if (subset != Subset::all && judge.overlaps_sampling() != (subset == Subset::overlapping)) continue;
    const auto take_parts = [&] {
      for (AnswerGroup& group : groups) take_part(index, group);
    };
    try {
      if (skips_relative && judge.is_relative()) {
        for (AnswerGroup& group : groups) group.refusal = "it only compares answers";
      } else {
        judge.score(groups);
      }
    } catch (const std::runtime_error&) {
      take_parts();
      throw;
    }
    take_parts();
  }
}

std::optional<bool> JudgeList::passes(const AnswerGroup& group, size_t answer) const {
  std::optional<bool> passes;
  std::pair<double, bool> highest;
  for (const auto& [index, part] : group.parts) {
    const Member& member = members_[index];
    const std::pair rank(member.weight, member.is_checker);
    if (part.empty() || !member.can_pass || rank < highest) continue;
    passes = part[answer] >= 1 && (rank > highest || passes.value_or(true));
    highest = rank;
  }
  return passes;
}

std::vector<std::string> JudgeList::names() const {
  std::vector<std::string> names;
  for (const Member& member : members_) names.push_back(member.name);
  return names;
}

bool JudgeList::is_relative() const {
  return std::ranges::any_of(members_, [](const Member& member) { return member.judge->is_relative(); });
}

int64_t JudgeList::weight_elements() const {
  int64_t elements = 0;
  for (const Member& member : members_) elements += member.judge->weight_elements();
  return elements;
}

}  // namespace prefopt
