#include "data/dataset/objective_choice.h"

#include <unordered_map>

#include "base/console/progress.h"
#include "base/parallel.h"
#include "base/text/unicode.h"
#include "config/options/consistency.h"
#include "data/readers/records.h"
#include "data/rows/filter.h"
#include "data/rows/prompt_row.h"
#include "data/rows/selection.h"
#include "data/sources/source_files.h"

namespace prefopt {
namespace {

/// Counts rows by their feedback, without tokenising them.
class FeedbackSurvey {
 public:
  /// With `stops_at_answer`, only has_only_prompts() is known afterwards.
  FeedbackSurvey(const DataConfig& data, int threads, bool stops_at_answer)
      : data_(data), threads_(threads), stops_at_answer_(stops_at_answer) {}

  /// Counts the sources' rows. Errors are ignored here, since loading the rows will report them.
  void read(std::span<const Source> sources, Purpose purpose) {
    for (const Source& source : sources) {
      const RowOptions options{.columns = WantedColumns(data_, source),
                               .needs = Needs::every_answer,
                               .thumbs = data_.thumbs,
                               .ignored = data_.ignore_columns};
      try {
        if (is_settled() || is_pipe(expand_home(source.path))) continue;
        for (const DataFile& file : find_files(source, purpose, HubSettings::from_environment()).files) {
          if (!is_settled()) read_rows(*open_records(file.path(), file.name, options.columns), options);
        }
      } catch (const InputError&) {
        continue;
      }
    }
  }

  [[nodiscard]] bool is_empty() const { return rows_ == 0; }

  [[nodiscard]] bool has_only_prompts() const { return rows_ > filtered_ && answered_ == 0; }

  /// A column that is not read and whose text could be an answer, or nothing.
  [[nodiscard]] const std::optional<std::string>& unused_text() const { return unused_text_; }

  /// The chosen objective, with a reason unless it is DPO.
  [[nodiscard]] std::pair<Algo, const char*> choice() const {
    if (const std::optional<Algo> saved = saved_for_.size() == 1 ? *saved_for_.begin() : std::nullopt) {
      const Needs needs = find_algorithm(saved).needs;
      if (needs != Needs::ranking)
        return {needs == Needs::thumbs ? Algo::kto : Algo::sft, "the rows were saved for it"};
    }
    constexpr double kMostUnpaired = 0.05;
    int64_t thumbs = 0, unpaired = 0;
    for (const auto& [prompt, counts] : thumbs_) {
      thumbs += counts[0] + counts[1];
      unpaired += counts[0] == 0 || counts[1] == 0 ? counts[0] + counts[1] : 0;
    }
    const int64_t judged = ranked_ + rated_ + thumbs;
    if (judged == 0 && unjudged_ > 0) return {Algo::sft, "the rows have no feedback"};
    if (rated_ > 0 && data_.thumbs.has_scale()) return {Algo::kto, "data.thumbs makes thumbs of the ratings"};
    if (static_cast<double>(unpaired) > kMostUnpaired * static_cast<double>(judged))
      return {Algo::kto, "the thumbs do not form pairs"};
    return {Algo::dpo, nullptr};
  }

 private:
  /// The number of leading pairs after which the rest of the rows are not read.
  static constexpr int64_t kEnoughPairs = 1000;

  struct SurveyedRow {
    Record record;
    std::optional<Feedback> feedback{};
    uint64_t prompt = 0;
    bool is_up = false;
    bool is_filtered = false;
    bool has_answer = false;
    std::optional<std::string> unused_text{};
    std::optional<Algo> saved_for{};
  };

  [[nodiscard]] bool is_settled() const {
    return (stops_at_answer_ && answered_ > 0) || (ranked_ >= kEnoughPairs && ranked_ + filtered_ == rows_) ||
           (data_.max_rows && rows_ >= data_.max_rows);
  }

  void read_rows(RecordReader& reader, const RowOptions& options) {
    constexpr size_t kMostBytes = size_t{64} << 20;
    for (std::vector<SurveyedRow> block; !is_settled(); block.clear()) {
      const int64_t most = std::min(kEnoughPairs, data_.max_rows.value_or(INT64_MAX) - rows_);
      for (size_t bytes = 0; std::ssize(block) < most && bytes < kMostBytes;
           bytes += block.back().record.bytes) {
        auto record = reader.next();
        if (!record) break;
        block.push_back({std::move(*record)});
      }
      if (block.empty()) return;
      for_each_index(block.size(), threads_, [&](size_t index) {
        SurveyedRow& seen = block[index];
        classify(seen, options, reader.has_text_cells());
        if (stops_at_answer_ && !seen.has_answer && !seen.is_filtered)
          find_unused_text(seen, options, reader.has_text_cells());
      });
      for (const SurveyedRow& seen : block) count(seen);
    }
  }

  static void classify(SurveyedRow& seen, const RowOptions& options, bool text_cells) {
    try {
      const Json object = seen.record.parse();
      ColumnFindings unused;
      const auto split_key = filter_row(object, options.columns, unused);
      seen.is_filtered = !split_key;
      if (!split_key) return;
      if (object.contains(kSavedRowNumber))
        seen.saved_for = parse_choice<Algo>(member_or<std::string>(object, kSavedObjective, ""));
      const Row row = parse_row(object, options, text_cells);
      seen.feedback = row.kind.feedback;
      seen.has_answer = !row.answers.empty();
      if (row.kind.feedback != Feedback::thumb) return;
      seen.prompt = answer_group_key(row) ^ *split_key;
      seen.is_up = row.scores.at(0) == 1;
    } catch (const InputError&) {
      seen.feedback.reset();
    }
  }

  static void find_unused_text(SurveyedRow& seen, const RowOptions& options, bool text_cells) {
    constexpr int64_t kFewestSpaces = 3;  // An id or a category has fewer.
    try {
      const PromptRow prompt = PromptRow::parse(seen.record.parse(), options, text_cells);
      for (const auto& entry : prompt.row.findings.ignored) {
        const Json& cell = member(prompt.columns, entry.first);
        const bool is_listed =
            std::ranges::count(options.ignored, entry.first) + std::ranges::count(options.ignored, "*") > 0;
        if (!is_listed && cell.is_string() &&
            std::ranges::count(cell.get_ref<const std::string&>(), ' ') >= kFewestSpaces)
          seen.unused_text = entry.first;
      }
    } catch (const InputError&) {
      seen.unused_text.reset();
    }
  }

  void count(const SurveyedRow& seen) {
    ++rows_;
    if (seen.is_filtered) ++filtered_;
    if (!unused_text_) unused_text_ = seen.unused_text;
    if (seen.has_answer) ++answered_;
    if (seen.feedback) saved_for_.insert(seen.saved_for);
    if (seen.feedback == Feedback::none) ++unjudged_;
    if (seen.feedback == Feedback::rating) ++rated_;
    if (seen.feedback == Feedback::pair || seen.feedback == Feedback::list) ++ranked_;
    if (seen.feedback == Feedback::thumb) ++thumbs_[seen.prompt].at(seen.is_up ? 1 : 0);
  }

  const DataConfig& data_;
  int threads_;
  bool stops_at_answer_;
  int64_t rows_ = 0;
  int64_t filtered_ = 0;
  int64_t answered_ = 0;
  std::optional<std::string> unused_text_;
  std::set<std::optional<Algo>> saved_for_;  ///< the objectives that `inspect --write` saved the rows for
  int64_t unjudged_ = 0;
  int64_t rated_ = 0;
  int64_t ranked_ = 0;
  std::unordered_map<uint64_t, std::array<int64_t, 2>> thumbs_;  ///< the downs and the ups of each prompt
};

}  // namespace

void choose_objective(Config& config, int threads) {
  if (is_decided(config.objective)) return;
  FeedbackSurvey survey(config.data, threads, has_teacher(config.objective));
  if (!config.privacy.is_enabled() && !config.is_online()) {
    survey.read(config.data.train, Purpose::train);
    // `prefopt eval` does not need the training rows to be there.
    if (survey.is_empty()) survey.read(config.data.eval, Purpose::eval);
  }
  if (has_teacher(config.objective)) {
    if (const auto& column = survey.unused_text(); column && survey.has_only_prompts())
      throw InputError(
          "the column \"{}\" may hold answers; name it as completion in data.columns to distil on them, or "
          "set objective.on_policy=true for the student's own samples",
          excerpt(*column));
    config.objective.on_policy = survey.has_only_prompts();
    if (survey.has_only_prompts())
      notice("the student samples its own answers, since the rows are only prompts");
  } else {
    const auto [algo, reason] = survey.choice();
    config.objective.algo = algo;
    if (reason != nullptr) notice(fmt::format("objective.algo is {}, since {}", algo, reason));
  }
  check_consistency(config);
}

}  // namespace prefopt
