#include "data/encode/source_encoder.h"

#include <algorithm>
#include <atomic>

#include "base/console/progress.h"
#include "base/parallel.h"
#include "base/quantities.h"
#include "config/options/data_types.h"
#include "data/encode/conversion.h"
#include "data/readers/records.h"
#include "data/rows/selection.h"

namespace prefopt {
namespace {

/// Rows are read in blocks of about this size for each thread.
constexpr size_t kBlockBytes = size_t{1} << 20;
constexpr size_t kMostSkipsShown = 5;

/// One record on its way to becoming examples, or a list that is made of several records.
struct Work {
  Record record;

  std::optional<Row> row{};        ///< kept only while it waits for the other answers to its prompt
  std::vector<int64_t> numbers{};  ///< of its rows
  Converted converted{};
  RowFindings findings{};
  std::optional<RowKind> kind{};
  std::string columns_beside{};  ///< the columns of a row that lacks a prompt but has a candidate
  std::optional<uint64_t> unit{};
  std::string error{};
  bool fatal = false;
};

/// An InputError whose message reveals nothing about the rows' content.
class RedactedError : public InputError {
 public:
  using InputError::InputError;
};
constexpr const char* kWithheld =
    "a private run does not quote its rows, so run `prefopt inspect` for the cause";

class SourceEncoder {
 public:
  SourceEncoder(const EncodingSettings& settings, const Encoder& encoder, int threads, TokenWriter& out)
      : settings_(settings), encoder_(encoder), threads_(threads), out_(out) {}

  EncodingReport read(const SourceFiles& source) && {
    for (const DataFile& file : source.files) {
      if (has_room(0)) read_file(file);
    }
    take_lists();
    // Rows with no prompt would still train, from the BOS, on answers to no question.
    if (2 * promptless_rows_ > counts_.rows) {
      throw InputError(
          "{}: no column \"prompt\" (found: {}), and in {} of {} the answers have no common start to be "
          "one; name it as in data.columns={{prompt: q, chosen: a, rejected: b}}",
          source.files.front().name, promptless_columns_, promptless_rows_, counted(counts_.rows, "row"));
    }
    return {std::move(counts_), std::move(skipped_), std::move(units_), std::move(unjudged_)};
  }

 private:
  [[nodiscard]] bool has_room(int64_t pending) const {
    return !settings_.max_rows || counts_.rows + pending < *settings_.max_rows;
  }

  void read_file(const DataFile& file) {
    const auto reader = open_records(file.path(), file.name, settings_.row.columns);
    text_cells_ = reader->has_text_cells();
    std::vector<Work> block;
    size_t bytes = 0;
    while (auto record = has_room(std::ssize(block)) ? reader->next() : std::nullopt) {
      bytes += record->bytes + sizeof(Work);
      block.push_back({std::move(*record)});
      if (bytes < kBlockBytes * threads_) continue;
      take_block(file.name, std::exchange(block, {}));
      bytes = 0;
    }
    take_block(file.name, std::move(block));
  }

  /// Runs `step` on each of a block, on all threads, and keeps any error with the work that it belongs to.
  void for_each_work(std::span<Work> block, const std::function<void(Work&)>& step) const {
    // Rows after one that will stop the run are left alone: each might take a template's whole allowance.
    std::atomic<size_t> stop = block.size();
    for_each_index(block.size(), threads_, [&](size_t index) {
      Work& work = block[index];
      try {
        if (index < stop) step(work);
      } catch (const NoFeedback& error) {
        work.converted = {{}, Drop::no_feedback};
        work.error = error.what();
      } catch (const InputError& error) {
        work.converted = {{}, Drop::malformed};
        work.row.reset();
        work.error = error.what();
        work.fatal |= dynamic_cast<const UnusableTokenizer*>(&error) != nullptr;
        for (size_t seen = stop; (work.fatal || !settings_.skips_bad_rows) && index < seen;)
          stop.compare_exchange_weak(seen, index);
      }
    });
  }

  void take_block(const std::string& name, std::vector<Work> block) {
    for_each_work(block, [&](Work& work) { convert(work); });
    for (Work& work : block) {
      work.record.place.insert(0, name);
      take(work);
    }
    if (since_notice_.seconds() < 4 || settings_.hides_data) return;
    notice(fmt::format("{}: {} tokenised", name, counted(counts_.rows, "row")));
    since_notice_ = {};
  }

  /// Replaces each list that has more answers than a loss takes by several.
  void deal_long_lists() {
    std::vector<Work> dealt;
    for (Work& list : lists_) {
      if (!list.row || list.numbers.size() <= kMostAnswers || settings_.row.needs != Needs::ranking) continue;
      Row& whole = *list.row;
      const auto hands = deal_answers(whole);
      const std::vector<Json> answers = std::exchange(whole.answers, {});
      const auto scores = std::exchange(whole.scores, {});
      const std::vector<int64_t> numbers = std::exchange(list.numbers, {});
      for (const std::vector<size_t>& hand : hands) {
        Work& part = dealt.emplace_back(list);
        Row& row = part.row.emplace(whole);
        for (const size_t index : hand) {
          row.answers.push_back(answers[index]);
          row.scores.push_back(scores[index]);
          part.numbers.push_back(numbers[index]);
        }
        std::ranges::sort(part.numbers);
      }
    }
    std::erase_if(lists_, [](const Work& list) { return list.numbers.empty(); });
    std::ranges::move(dealt, std::back_inserter(lists_));
  }

  /// Converts the lists whose answers stood in rows of their own, now that each is whole.
  void take_lists() {
    constexpr size_t kListsAtOnce = 256;
    deal_long_lists();
    for (size_t first = 0; first < lists_.size(); first += kListsAtOnce) {
      const std::span<Work> block =
          std::span(lists_).subspan(first, std::min(kListsAtOnce, lists_.size() - first));
      for_each_work(block, [&](Work& work) {
        Row row = std::exchange(work.row, {}).value_or(Row());
        if (settings_.row.needs == Needs::best_answer)
          std::swap(work.numbers[0], work.numbers[put_best_first(row)]);
        work.converted = convert_row(std::move(row), settings_, encoder_, work.findings);
      });
      for (Work& work : block) {
        if (settings_.row.needs == Needs::best_answer && !work.converted.drop) {
          std::vector<int64_t>& dropped = counts_.dropped[Drop::not_best];
          dropped.insert(dropped.end(), work.numbers.begin() + 1, work.numbers.end());
          work.numbers.resize(1);
        }
        finish(work);
        work = {};
      }
    }
    std::erase_if(counts_.dropped, [](const auto& entry) { return entry.second.empty(); });
    for (auto& entry : counts_.dropped) std::ranges::sort(entry.second);
    for (auto& entry : counts_.noted) std::ranges::sort(entry.second);
  }

  void find_unit(const Json& object, Work& work) const {
    const std::string& column = settings_.row.columns.unit;
    if (column.empty()) return;
    try {
      const std::string id = unit_of(object, column);
      work.unit = fingerprint(std::as_bytes(std::span(id)));
    } catch (const InputError&) {
      if (!settings_.is_private) return;  // A public row needs no unit.
      work.fatal = true;                  // Skipping such rows would hide a wrong column name.
      throw;
    }
  }

  void convert(Work& work) const {
    const Json object = work.record.parse();
    if (object.is_object()) find_unit(object, work);
    Row row = parse_row(object, settings_.row, text_cells_);
    const bool has_spare_column = !row.findings.ignored.empty() || settings_.row.needs == Needs::best_answer;
    if (row.lacks_prompt && has_spare_column) work.columns_beside = column_names(object);
    work.kind = row.kind;
    work.findings = std::exchange(row.findings, {});
    if (!awaits_rivals(row, settings_.row)) {
      work.converted = convert_row(std::move(row), settings_, encoder_, work.findings);
    } else if (settings_.is_private && !work.unit) {
      work.fatal = true;
      throw InputError(
          "the rows of one prompt form a list, so a row alone cannot be the unit of privacy; name a column "
          "in privacy.unit_column, "
          "such as the user's id or the prompt{}",
          row.kind.feedback == Feedback::thumb ? ", or set objective.algo=apo_zero_unpaired" : "");
    } else {
      work.row = std::move(row);
    }
  }

  /// Treats a row with no prompt column as malformed if other rows have one, and not as a whole text.
  void check_prompt_column(Work& work) {
    constexpr const char* kCause = "no column \"prompt\", which other rows have";
    const auto has_text_prompt = [](const RowKind& kind) { return kind.notation == Notation::text; };
    if (!work.kind) return;
    if (has_text_prompt(*work.kind) && !first_whole_text_.empty())
      throw InputError("{}: {}; add it, or keep such rows in a source of their own", first_whole_text_,
                       kCause);
    if (!work.kind->is(Notation::whole_texts) || work.converted.drop) return;
    if (counts_.has_kind(has_text_prompt)) {
      work.converted = {{}, Drop::malformed};
      work.error = kCause;
      work.fatal = settings_.is_private;
    } else if (first_whole_text_.empty()) {
      first_whole_text_ = work.record.place;
    }
  }

  void take(Work& work) {
    work.numbers = {++counts_.rows};
    check_prompt_column(work);
    if (work.unit) units_.emplace_back(counts_.rows, *work.unit);
    if (work.converted.drop != Drop::malformed && work.kind) ++counts_.kinds[*work.kind];
    if (!work.columns_beside.empty()) {
      ++promptless_rows_;
      promptless_columns_ = std::move(work.columns_beside);
    }
    if (!work.row) {
      finish(work);
      return;
    }
    // Two units never share a list.
    counts_.findings.add(std::exchange<ColumnFindings>(work.findings, {}));
    const auto [place, is_new] =
        open_lists_.try_emplace({rivals_key(*work.row), work.unit.value_or(0)}, lists_.size());
    if (is_new) {
      work.record.parse = {};
      lists_.push_back(std::move(work));
    } else if (Work& list = lists_[place->second]; list.row) {
      add_rival(*list.row, std::move(*work.row));
      list.numbers.push_back(counts_.rows);
    }
  }

  void finish(const Work& work) {
    const auto& [examples, drop] = work.converted;
    if (drop == Drop::malformed) {
      const std::string message = fmt::format("{}: {}", work.record.place, work.error);
      if (work.fatal) throw RedactedError("{}", message);
      if (!settings_.skips_bad_rows && settings_.hides_data)
        throw RedactedError("{}: this row cannot be used; {}", work.record.place, kWithheld);
      if (!settings_.skips_bad_rows)
        throw InputError("{}{}", message,
                         work.numbers[0] == 1 ? "" : " (data.on_bad_row=skip leaves such rows out)");
      if (skipped_.size() < kMostSkipsShown && !settings_.hides_data) skipped_.push_back(message);
    }
    if (drop == Drop::no_feedback && unjudged_.empty() && !work.error.empty() && !settings_.hides_data)
      unjudged_ = fmt::format("{}: {}", work.record.place, work.error);
    counts_.findings.add(work.findings);
    if (drop) {
      std::ranges::copy(work.numbers, std::back_inserter(counts_.dropped[*drop]));
      return;
    }
    for (const Note note : work.findings.notes) counts_.noted[note].push_back(work.numbers[0]);
    for (const Encoded& example : examples) out_.add(example, work.numbers[0]);
  }

  const EncodingSettings& settings_;
  const Encoder& encoder_;
  int threads_;
  TokenWriter& out_;
  bool text_cells_ = false;
  Counts counts_;
  std::vector<std::string> skipped_;
  std::vector<std::pair<int64_t, uint64_t>> units_;
  std::string unjudged_;
  int64_t promptless_rows_ = 0;
  std::string promptless_columns_;
  std::string first_whole_text_;  ///< the place of the first row with no prompt column
  std::vector<Work> lists_;
  /// The place in `lists_` of the list of each prompt and privacy unit.
  std::map<std::pair<uint64_t, uint64_t>, size_t> open_lists_;
  Stopwatch since_notice_;
};

}  // namespace

EncodingSettings EncodingSettings::of(const DataConfig& data, Needs needs, const Tokenizer& tokenizer,
                                      int64_t context) {
  const bool is_auto = data.max_length == DataConfig::kAutoLength;
  const bool as_chat = data.as_chat.value_or(tokenizer.has_chat_template());
  if (is_auto && data.max_prompt_length >= context)
    throw InputError(
        "data.max_prompt_length leaves no room for an answer; set it below the model's context, {}", context);
  return {.row = {data.columns, needs, as_chat, data.winner, false,
                  as_chat && !data.as_chat ? &tokenizer : nullptr, data.thumbs, data.ignore_columns},
          .max_rows = data.max_rows,
          .limits = {is_auto ? context : data.max_length, data.max_prompt_length, !is_auto},
          .skips_bad_rows = data.on_bad_row == OnBadRow::skip,
          .encoding = {.special_tokens = data.special_tokens},
          .train_on = data.train_on};
}

void EncodingSettings::describe_to(Digest& digest) const {
  // Structured bindings stop compiling when a field is added, so none can be forgotten here.
  const auto& [options, rows, its_limits, skips, never_cached, hidden, its_encoding, turns] = *this;
  const auto& [columns, needs, as_chat, winner, refuses_media, renderer, its_thumbs, ignored] = options;
  const auto& [length, prompt_length, cuts] = its_limits;
  const auto& [names, no_prompt] = static_cast<const Columns&>(columns);
  const auto& [special, has_reward_head, pad, lets_drop] = its_encoding;
  digest.add_field(dump_json({names, columns.unit, no_prompt, columns.only_prompts}));
  digest.add_field(
      dump_json({needs, as_chat, refuses_media, renderer != nullptr, thumbs().write(its_thumbs), ignored}));
  digest.add_field(
      dump_json({winner_values().write(winner), rows.value_or(0), length, prompt_length.value_or(0), cuts}));
  digest.add_field(dump_json({skips, never_cached, hidden, special, has_reward_head, pad.value_or(-1),
                              lets_drop, turns ? format_as(*turns) : "auto"}));
}

EncodingReport encode_source(const SourceFiles& source, const EncodingSettings& settings,
                             const Encoder& encoder, int threads, TokenWriter& out) {
  try {
    return SourceEncoder(settings, encoder, threads, out).read(source);
  } catch (const RedactedError&) {
    throw;
  } catch (const InputError&) {
    if (!settings.hides_data) throw;
    for (const DataFile& file : source.files) {
      if (!is_pipe(file.path()))
        static_cast<void>(File(file.path(), File::Mode::read).size());  // throws if it is missing
    }
    throw InputError("{} cannot be read as rows; {}", source.description, kWithheld);
  }
}

}  // namespace prefopt
