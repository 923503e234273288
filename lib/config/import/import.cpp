#include "config/import/import.h"

#include <fmt/ranges.h>

#include "base/text/shell.h"
#include "base/text/unicode.h"
#include "config/import/translation.h"

namespace prefopt::foreign {
namespace {

/// `text` without anything that a YAML reader takes for a line break, so that it cannot end a comment.
std::string on_one_line(std::string_view text) {
  std::string line = printable(text);
  for (const char* ending : {"\n", "\u2028", "\u2029"}) line = replace_all(line, ending, " ");
  return line;
}

/// Keys that identify unsupported trainers, whose files share enough keys to pass for TRL's.
constexpr auto kOtherTrainers = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"LLaMA-Factory v1", "peft_config train_dataset"},
    {"ms-swift", "rlhf_type train_type"},
    {"OpenRLHF", "pretrain micro_train_batch_size"},
    {"torchtune", "checkpointer"},
    {"TRL's GKD", "lmbda seq_kd"},
    {"TRL's PPO", "num_ppo_epochs"},
});

/// Refuses an unsupported trainer's file, whose translation would look right but train something else.
void refuse_unsupported_trainer(const ImportRequest& request, const Translation& best) {
  constexpr std::string_view kAdvice = "write the config by hand, starting from `prefopt init`";
  for (const auto& [trainer, keys] : kOtherTrainers) {
    for (const std::string& key : split_names(keys)) {
      if (std::ranges::count(best.unknown_keys(), key) > 0)
        throw InputError("{} has {}'s key {}, and prefopt does not translate that trainer's configs; {}",
                         request.file, trainer, key, kAdvice);
    }
  }
  const std::span<const std::string> unknown = best.unknown_keys();
  if (!best.dialect.marker_keys.empty() || 2 * unknown.size() <= best.settings.keys.size()) return;
  std::vector<std::string> shown;
  for (const std::string& key : unknown.first(std::min<size_t>(unknown.size(), 5)))
    shown.push_back(excerpt(key));
  throw InputError(
      "{} of the {} settings in {}, such as {}, are not those of a trainer that prefopt knows; {}, or name "
      "its trainer with --from to translate the rest",
      unknown.size(), best.settings.keys.size(), request.file, fmt::join(shown, ", "), kAdvice);
}

void refuse_other_programs(const ImportRequest& request, const Settings& settings) {
  for (const std::string& word : split_names(to_lower(settings.program))) {
    const std::string name = fs::path(word).stem();
    const auto matches = [&](const char* other) { return name.starts_with(other); };
    const bool is_program = word.ends_with(".py") || word == name;
    const bool is_experimental =
        std::ranges::count(split_names("gkd gold minillm sdft sdpo gmpo online_dpo xpo nash_md"), name) > 0;
    if (is_program &&
        (std::ranges::any_of(std::array{"grpo_fast", "ppo", "rloo", "finetune"}, matches) || is_experimental))
      throw InputError(
          "{} runs {}, whose settings prefopt does not translate; name a script for DPO, KTO, SFT, a reward "
          "model, or TRL's GRPO or distillation",
          request.file, excerpt(word));
  }
}

}  // namespace

std::vector<std::string> dialect_ids() {
  std::vector<std::string> ids;
  for (const Dialect& dialect : dialects()) ids.emplace_back(dialect.id);
  return ids;
}

void require_same_meaning(const ImportRequest& request, const Imported& imported,
                          const std::vector<std::string>& dropped) {
  std::string causes;
  std::vector<std::string> keys;
  for (const auto& [key, why] : imported.changes) {
    keys.push_back(on_one_line(key));
    if (std::ranges::count(dropped, key) == 0)
      causes += on_one_line(fmt::format("  {}: {}", excerpt(key), why)) + "\n";
  }
  if (causes.empty()) return;
  throw InputError(
      "{} has settings that prefopt cannot carry over, so the config could train something else:\n{}to "
      "translate the rest all the same, add --drop {}",
      request.file, causes, shell_quote(fmt::to_string(fmt::join(keys, ","))));
}

Imported import_config(const ImportRequest& request) {
  if (!request.trainer.empty() && !request.from.empty() && request.from != trl().id)
    throw InputError("--trainer has no effect with --from {}; remove it", request.from);
  Settings settings = read_settings(request.file);
  refuse_other_programs(request, settings);
  std::string from = request.trainer.empty() ? request.from : std::string(trl().id);
  if (from.empty() && settings.program.find("open_instruct") != std::string::npos) from = open_instruct().id;
  const bool is_guess = from.empty();
  for (const Dialect& dialect : dialects()) {
    const auto is_stated = [&](const std::string& key) { return settings.values.contains(key); };
    if (from.empty() && std::ranges::any_of(split_names(dialect.marker_keys), is_stated)) from = dialect.id;
  }
  if ((from.empty() || from == maxtext().id) && inherit_maxtext_dpo(settings)) from = maxtext().id;

  std::unique_ptr<Translation> best;
  for (const Dialect& dialect : dialects()) {
    if (from.empty() ? !dialect.marker_keys.empty() : from != dialect.id) continue;
    auto candidate = std::make_unique<Translation>(dialect, settings, request.file, request.trainer);
    if (candidate->carries_any() && (!best || candidate->unknown_keys().size() < best->unknown_keys().size()))
      best = std::move(candidate);
  }
  if (!best) {
    throw InputError("{} has no setting that prefopt knows from {}; check that it is a config for training",
                     request.file, from.empty() ? "any trainer" : from);
  }
  if (is_guess && from != maxtext().id) refuse_unsupported_trainer(request, *best);
  if (best->is_trainer_unknown)
    throw InputError(
        "{} does not tell which of TRL's trainers it is for; add --trainer with dpo, orpo, cpo, kto, sft, "
        "reward, grpo or distill",
        request.file);
  std::vector<std::string> lines = best->comments();
  lines.insert(lines.begin(),
               fmt::format("Translated from {}, read as {}'s{}.", request.file, best->dialect.name,
                           from.empty() ? " (--from names another trainer)" : ""));
  std::ranges::transform(lines, lines.begin(), on_one_line);
  return {fmt::format("# {}\n{}", fmt::join(lines, "\n# "), best->yaml()),
          fmt::to_string(fmt::join(lines, "\n")), best->changes()};
}

}  // namespace prefopt::foreign
