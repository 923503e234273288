#include "config/foreign/import.h"

#include <fmt/ranges.h>

#include "base/unicode.h"
#include "config/foreign/translation.h"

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
    {"Axolotl", "base_model sequence_len"},
    {"LLaMA-Factory", "finetuning_type cutoff_len pref_loss pref_beta"},
    {"ms-swift", "rlhf_type train_type"},
    {"OpenRLHF", "pretrain micro_train_batch_size"},
    {"torchtune", "checkpointer"},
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
  if (2 * unknown.size() <= best.settings.keys.size()) return;
  std::vector<std::string> shown;
  for (const std::string& key : unknown.first(std::min<size_t>(unknown.size(), 5)))
    shown.push_back(excerpt(key));
  throw InputError(
      "{} of the {} settings in {}, such as {}, are not those of a trainer that prefopt knows; {}, or name "
      "its trainer with --from to translate the rest",
      unknown.size(), best.settings.keys.size(), request.file, fmt::join(shown, ", "), kAdvice);
}

}  // namespace

std::vector<std::string> dialect_ids() {
  std::vector<std::string> ids;
  for (const Dialect& dialect : dialects()) ids.emplace_back(dialect.id);
  return ids;
}

Imported import_config(const ImportRequest& request) {
  if (!request.trainer.empty() && !request.from.empty() && request.from != trl().id)
    throw InputError("--trainer has no effect with --from {}; remove it", request.from);
  Settings settings = read_settings(request.file);
  for (const std::string& word : split_names(to_lower(settings.program))) {
    const std::string name = fs::path(word).stem();
    const auto is_it = [&](const char* other) { return name.starts_with(other); };
    const bool is_program = word.ends_with(".py") || word == name;
    if (is_program &&
        std::ranges::any_of(std::array{"grpo", "ppo", "kto", "rloo", "reward", "finetune"}, is_it))
      throw InputError(
          "{} runs {}, whose settings prefopt does not translate; name a script for DPO or its kin",
          request.file, excerpt(word));
  }
  std::string from = request.trainer.empty() ? request.from : std::string(trl().id);
  if (from.empty() && settings.program.find("open_instruct") != std::string::npos) from = open_instruct().id;
  if ((from.empty() || from == maxtext().id) && inherit_maxtext_dpo(settings)) from = maxtext().id;

  std::unique_ptr<Translation> best;
  for (const Dialect& dialect : dialects()) {
    if (!from.empty() && from != dialect.id) continue;
    auto reading = std::make_unique<Translation>(dialect, settings, request.file, request.trainer);
    if (reading->carries_any() && (!best || reading->unknown_keys().size() < best->unknown_keys().size()))
      best = std::move(reading);
  }
  if (!best) {
    throw InputError("{} has no setting that prefopt knows from {}; check that it is a config for training",
                     request.file, from.empty() ? "TRL, open-instruct, MaxText or Safe Synthesizer" : from);
  }
  if (from.empty()) refuse_unsupported_trainer(request, *best);
  std::vector<std::string> lines = best->remarks();
  lines.insert(lines.begin(),
               fmt::format("Translated from {}, read as {}'s{}.", request.file, best->dialect.name,
                           from.empty() ? " (--from names another trainer)" : ""));
  std::ranges::transform(lines, lines.begin(), on_one_line);
  return {fmt::format("# {}\n{}", fmt::join(lines, "\n# "), best->yaml()),
          fmt::to_string(fmt::join(lines, "\n"))};
}

}  // namespace prefopt::foreign
