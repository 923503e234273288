#include "commands/score.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "config/batch_size.h"
#include "config/options/config_file.h"
#include "data/batch/sampler.h"
#include "data/dataset/data_warnings.h"
#include "data/encode/token_cache.h"
#include "saved/saved_model.h"
#include "train/infer/scoring.h"

namespace prefopt {
namespace {

constexpr auto kScoringKeys = std::to_array<std::string_view>(
    {"data.columns", "data.ignore_columns", "data.as_chat", "data.special_tokens", "data.max_length",
     "data.max_prompt_length", "data.max_rows", "data.on_bad_row", "training.device", "training.precision",
     "training.threads", "training.micro_batch_tokens"});

/// The settings that the user gave, over the model's own.
Config config_for(const ScoreRequest& request, const SavedModel& saved) {
  const DataConfig own = saved.data_config();
  std::vector<std::string> overrides{
      "model.path=unused",
      "data.train=unused",
      "output.dir=unused",
      fmt::format("data.max_length={}", own.max_length),
      own.as_chat ? fmt::format("data.as_chat={}", *own.as_chat) : "data.as_chat=auto",
      fmt::format("data.special_tokens={}", own.special_tokens)};
  for (const std::string& setting : request.overrides) {
    const std::string key = setting.substr(0, setting.find('='));
    if (std::ranges::count(kScoringKeys, key) == 0)
      throw InputError("{} has no effect on scoring; remove it (`score` takes {})", excerpt(key),
                       fmt::join(kScoringKeys, ", "));
    overrides.push_back(setting);
  }
  return load_config("/dev/null", overrides);
}

EncodedSource read_rows(const std::string& file, const Config& config, const SavedModel& saved,
                        const Encoder& encoder) {
  const EncodingSettings settings = saved.scoring_settings(config.data, encoder.tokenizer());
  Source source;
  source.path = file;
  EncodedSource rows = while_reading(file, [&] {
    return load_tokens(find_files(source, Purpose::eval, HubSettings::from_environment()), settings, encoder,
                       ops::thread_count(config.training));
  });
  const Counts& counts = rows.report.counts;
  if (counts.rows == 0) throw InputError("{} has no rows", file);
  notice(counts.describe() + counts.describe_ignored());
  // Scoring has no use for labels or weights.
  refuse_unapplied_feedback(file, settings, counts, {Hint::prompt, Hint::answer, Hint::unprinted});
  warn_of_rows(file, settings, rows.report);
  return rows;
}

}  // namespace

void score(const ScoreRequest& request, std::ostream& out) {
  const SavedModel saved(request.model, request.base);
  saved.model.require_reward_model();
  if (request.base && !saved.adapter) throw InputError("--base has no effect without an adapter; remove it");
  const Config config = config_for(request, saved);
  const Tokenizer tokenizer(saved.tokenizer_source());
  const ModelSpec& spec = saved.model.spec;
  EncodedSource rows = read_rows(request.file, config, saved, Encoder(tokenizer, spec.vocabulary, spec.eos));
  const Batch examples = batch_of(rows.file.examples);

  const ops::Backend backend = ops::start_single_process(saved.with_precision(config.training));
  const SavedWeights weights(saved);
  const LoadedModel frozen = weights.load(backend);
  Group alone;
  Scorer scorer(frozen.decoder_as(saved.spec_for(rows.file.examples)),
                {.limits = scoring_batch_size(config.training, backend.on_gpu())}, alone);

  // A row that was dropped has no rewards.
  int64_t printed = 0;
  const auto print_up_to = [&](int64_t row, std::span<const double> rewards) {
    while (++printed <= row) {
      const std::span<const double> own = printed == row ? rewards : std::span<const double>();
      out << (request.json ? dump_json({{"row", printed}, {"rewards", own}})
                           : fmt::format("row {}: {:.4f}", printed, fmt::join(own, "  ")))
          << '\n';
    }
    printed = row;
  };
  Progress progress("scoring", rows.report.counts.rows);
  for (const Batch& batch : cut_into_batches(examples, scorer.collator().limits.effective)) {
    for (size_t index = 0; const ExampleScores& scores : scorer.score_batch(batch))
      print_up_to(batch[index++]->row, std::span(scores).subspan(1));
    if (!(out << std::flush)) throw OutputClosed();
    progress.advance_to(printed);
  }
  print_up_to(rows.report.counts.rows, {});
}

}  // namespace prefopt
