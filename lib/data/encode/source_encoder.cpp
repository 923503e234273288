#include "data/encode/source_encoder.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "base/console/progress.h"
#include "base/parallel.h"
#include "base/quantities.h"
#include "config/options/data_types.h"
#include "data/encode/conversion.h"
#include "data/readers/records.h"
#include "data/rows/filter.h"
#include "data/rows/selection.h"

namespace prefopt {
namespace {

/// The approximate size of a block of rows, for each thread.
constexpr size_t kBlockBytes = size_t{1} << 20;

/// A record that is being converted to examples, or a list that is made of several records.
struct PendingRow {
  Record record;

  std::optional<Row> row{};        ///< kept only while it waits for the other answers to its prompt
  std::vector<int64_t> numbers{};  ///< the numbers of its rows
  Converted converted{};
  RowFindings findings{};
  std::optional<RowKind> kind{};
  std::string columns_beside{};  ///< the columns of a row that lacks a prompt but has a candidate
  std::optional<uint64_t> unit{};
  uint64_t split_key = 0;
  std::optional<Vote> vote{};
  Json saved_columns{};
  std::string error{};
  bool fatal = false;  ///< whether `error` is never skipped; it must then quote nothing of the row

  /// Rows are grouped or pooled only if this is equal, so that neither two units nor two sides of a split
  /// mix.
  [[nodiscard]] uint64_t scope() const { return unit.value_or(0) ^ std::rotl(split_key, 1); }
};

class SourceEncoder {
 public:
  SourceEncoder(const EncodingSettings& settings, const Encoder& encoder, int threads, TokenWriter& out)
      : settings_(settings), encoder_(encoder), threads_(threads), out_(out) {}

  EncodingReport read(const SourceFiles& source) && {
    for (const DataFile& file : source.files) {
      if (has_room(0)) read_file(file);
    }
    take_lists();
    report_.pooled_weights = pool_votes(std::move(votes_), counts_);
    for (auto& entry : counts_.noted) std::ranges::sort(entry.second);
    // Rows with no prompt would still train, from the BOS, on answers to no question.
    if (2 * promptless_rows_ > counts_.rows) {
      throw InputError(
          "{}: no column \"prompt\" (found: {}), and in {} of {} the answers have no common start to be "
          "one; name it as in data.columns={{prompt: q, chosen: a, rejected: b}}",
          source.files.front().name, promptless_columns_, promptless_rows_, counted(counts_.rows, "row"));
    }
    return std::move(report_);
  }

 private:
  [[nodiscard]] bool has_room(int64_t pending) const {
    return !settings_.max_rows || counts_.rows + pending < *settings_.max_rows;
  }

  void read_file(const DataFile& file) {
    const auto reader = open_records(file.path(), file.name, settings_.row.columns);
    text_cells_ = reader->has_text_cells();
    std::vector<PendingRow> block;
    size_t bytes = 0;
    while (auto record = has_room(std::ssize(block)) ? reader->next() : std::nullopt) {
      bytes += record->bytes + sizeof(PendingRow);
      block.push_back({std::move(*record)});
      if (bytes < kBlockBytes * threads_) continue;
      take_block(file.name, std::exchange(block, {}));
      bytes = 0;
    }
    take_block(file.name, std::move(block));
  }

  /// Runs `step` on a block's rows in parallel, and stores any error in the row that caused it.
  void for_each_pending(std::span<PendingRow> block, const std::function<void(PendingRow&)>& step) const {
    // Skip the rows after one that will stop the run, since each might use a template's whole budget.
    std::atomic<size_t> stop = block.size();
    for_each_index(block.size(), threads_, [&](size_t index) {
      PendingRow& pending = block[index];
      try {
        if (index < stop) step(pending);
      } catch (const NoFeedback& error) {
        pending.converted = {{}, Drop::no_feedback};
        pending.error = error.what();
      } catch (const InputError& error) {
        pending.converted = {{}, Drop::malformed};
        pending.row.reset();
        pending.error = error.what();
        pending.fatal |= dynamic_cast<const UnusableTokenizer*>(&error) != nullptr;
        for (size_t seen = stop; (pending.fatal || !settings_.skips_bad_rows) && index < seen;)
          stop.compare_exchange_weak(seen, index);
      }
    });
  }

  void take_block(const std::string& name, std::vector<PendingRow> block) {
    for_each_pending(block, [&](PendingRow& pending) { convert(pending); });
    for (PendingRow& pending : block) {
      pending.record.place.insert(0, name);
      take(pending);
    }
    if (since_notice_.seconds() < 4) return;
    notice(fmt::format("{}: {} tokenised", name, counted(counts_.rows, "row")));
    since_notice_ = {};
  }

  /// Splits each list that has more than kMostAnswers answers into several.
  void split_long_lists() {
    std::vector<PendingRow> parts;
    for (PendingRow& list : lists_) {
      if (!list.row || list.numbers.size() <= kMostAnswers || settings_.row.needs != Needs::ranking) continue;
      Row& whole = *list.row;
      const auto splits = split_answers(whole);
      const std::vector<Json> answers = std::exchange(whole.answers, {});
      const auto scores = std::exchange(whole.scores, {});
      const std::vector<int64_t> numbers = std::exchange(list.numbers, {});
      for (const std::vector<size_t>& indices : splits) {
        PendingRow& part = parts.emplace_back(list);
        Row& row = part.row.emplace(whole);
        for (const size_t index : indices) {
          row.answers.push_back(answers[index]);
          row.scores.push_back(scores[index]);
          part.numbers.push_back(numbers[index]);
        }
        std::ranges::sort(part.numbers);
      }
    }
    std::erase_if(lists_, [](const PendingRow& list) { return list.numbers.empty(); });
    std::ranges::move(parts, std::back_inserter(lists_));
  }

  /// Converts the lists that were grouped from rows of one answer each. Call it after the last row.
  void take_lists() {
    constexpr size_t kListsAtOnce = 256;
    for (PendingRow& list : lists_) {
      if (!list.row || list.numbers.size() < 2) continue;
      const std::vector<int64_t> merged = pool_ratings(*list.row, list.numbers);
      std::ranges::copy(merged, std::back_inserter(counts_.dropped[Drop::pooled]));
      if (!merged.empty()) list.findings.notes.insert(Note::pooled);
    }
    split_long_lists();
    for (size_t first = 0; first < lists_.size(); first += kListsAtOnce) {
      const std::span<PendingRow> block =
          std::span(lists_).subspan(first, std::min(kListsAtOnce, lists_.size() - first));
      for_each_pending(block, [&](PendingRow& pending) {
        Row row = std::exchange(pending.row, {}).value_or(Row());
        if (settings_.row.needs == Needs::best_answer)
          std::swap(pending.numbers[0], pending.numbers[put_best_first(row)]);
        pending.converted = convert_row(std::move(row), settings_, encoder_, pending.findings);
      });
      for (PendingRow& pending : block) {
        if (settings_.row.needs == Needs::best_answer && !pending.converted.drop) {
          std::vector<int64_t>& dropped = counts_.dropped[Drop::not_best];
          dropped.insert(dropped.end(), pending.numbers.begin() + 1, pending.numbers.end());
          pending.numbers.resize(1);
        }
        finish(pending);
        pending = {};
      }
    }
    std::erase_if(counts_.dropped, [](const auto& entry) { return entry.second.empty(); });
    for (auto& entry : counts_.dropped) std::ranges::sort(entry.second);
  }

  void find_unit(const Json& object, PendingRow& pending) const {
    const std::string& column = settings_.row.columns.unit;
    if (column.empty()) return;
    try {
      const std::string id = unit_of(object, column);
      pending.unit = fingerprint(std::as_bytes(std::span(id)));
    } catch (const InputError&) {
      if (!settings_.is_private) return;  // A public row needs no unit.
      pending.fatal = true;               // Skipping such rows would hide a wrong column name.
      throw;
    }
  }

  [[nodiscard]] bool is_vote(const Row& row) const {
    return row.findings.roles.contains(Role::a) && settings_.row.needs != Needs::every_answer &&
           row.answers.size() == 2;
  }

  void convert(PendingRow& pending) const {
    const Json object = pending.record.parse();
    if (settings_.is_private && object.contains(kSavedRowNumber) &&
        member(object, kSavedUnit) != settings_.row.columns.unit) {
      pending.fatal = true;
      throw InputError(
          "this file was saved without these privacy settings, so one of its rows may hold the feedback of "
          "several units; run `prefopt inspect --write` again with this config");
    }
    if (object.is_object()) find_unit(object, pending);
    const auto split_key = filter_row(object, settings_.row.columns, pending.findings);
    if (!split_key) {
      pending.converted.drop = Drop::filtered;
      return;
    }
    pending.split_key = *split_key;
    Row row = parse_row(object, settings_.row, text_cells_);
    if (settings_.archive != nullptr)
      pending.saved_columns = columns_to_save(object, settings_.row.columns, row.findings);
    if (is_vote(row) && (!settings_.is_private || pending.unit))
      pending.vote = Vote::of(row, pending.scope());
    row.findings.add(pending.findings);
    const bool has_spare_column = !row.findings.ignored.empty() || settings_.row.needs == Needs::best_answer;
    if (row.lacks_prompt && has_spare_column) pending.columns_beside = column_names(object);
    pending.kind = row.kind;
    pending.findings = std::exchange(row.findings, {});
    if (!needs_grouping(row, settings_.row)) {
      pending.converted = convert_row(std::move(row), settings_, encoder_, pending.findings);
    } else if (settings_.is_private && !pending.unit) {
      pending.fatal = true;
      throw InputError(
          "the rows of one prompt form a list, so a row alone cannot be the unit of privacy; name a column "
          "in privacy.unit_column, "
          "such as the user's id or the prompt{}",
          row.kind.feedback == Feedback::thumb ? ", or set objective.algo=apo_zero_unpaired" : "");
    } else {
      pending.row = std::move(row);
    }
  }

  /// Treats a row with no prompt column as malformed if other rows have one, and not as a whole text.
  void check_prompt_column(PendingRow& pending) {
    constexpr const char* kCause = "no column \"prompt\", which other rows have";
    const auto has_text_prompt = [](const RowKind& kind) { return kind.notation == Notation::text; };
    if (!pending.kind) return;
    if (has_text_prompt(*pending.kind) && !first_whole_text_.empty())
      throw InputError("{}: {}; add it, or keep such rows in a source of their own", first_whole_text_,
                       kCause);
    if (!pending.kind->is(Notation::whole_texts) || pending.converted.drop) return;
    if (counts_.has_kind(has_text_prompt)) {
      pending.converted = {{}, Drop::malformed};
      pending.error = kCause;
      pending.fatal = settings_.is_private;
    } else if (first_whole_text_.empty()) {
      first_whole_text_ = pending.record.place;
    }
  }

  void take(PendingRow& pending) {
    pending.numbers = {++counts_.rows};
    check_prompt_column(pending);
    if (pending.unit) report_.units.emplace_back(counts_.rows, *pending.unit);
    if (pending.converted.drop != Drop::malformed && pending.kind) ++counts_.kinds[*pending.kind];
    if (!pending.columns_beside.empty()) {
      ++promptless_rows_;
      promptless_columns_ = std::move(pending.columns_beside);
    }
    if (!pending.row) {
      finish(pending);
      return;
    }

    counts_.findings.add(std::exchange<ColumnFindings>(pending.findings, {}));
    const auto [place, is_new] =
        open_lists_.try_emplace({answer_group_key(*pending.row), pending.scope()}, lists_.size());
    if (is_new) {
      pending.record.parse = {};
      lists_.push_back(std::move(pending));
    } else if (PendingRow& list = lists_[place->second]; list.row) {
      add_to_list(*list.row, std::move(*pending.row));
      list.numbers.push_back(counts_.rows);
    }
  }

  void finish(const PendingRow& pending) {
    const auto& [examples, drop, content_key, saved] = pending.converted;
    if (pending.vote && drop != Drop::malformed) {
      Vote& vote = votes_.emplace_back(*pending.vote);
      vote.row = pending.numbers[0];
      vote.is_kept = !drop;
    }
    if (drop == Drop::malformed) {
      const std::string message = fmt::format("{}: {}", pending.record.place, pending.error);
      if (pending.fatal) throw RowError(message, message);
      report_.handle_bad_row(pending.record.place, pending.error, pending.numbers[0], settings_);
    }
    if (drop == Drop::no_feedback && report_.unjudged.empty() && !pending.error.empty())
      report_.unjudged = fmt::format("{}: {}", pending.record.place, pending.error);
    counts_.findings.add(pending.findings);
    if (drop) {
      std::ranges::copy(pending.numbers, std::back_inserter(counts_.dropped[*drop]));
      return;
    }
    for (const Note note : pending.findings.notes) counts_.noted[note].push_back(pending.numbers[0]);
    for (const Encoded& example : examples)
      out_.add(example, pending.numbers[0], {content_key, pending.split_key});
    if (settings_.archive != nullptr)
      settings_.archive->add(pending.numbers[0], {{"columns", pending.saved_columns}, {"examples", saved}});
  }

  const EncodingSettings& settings_;
  const Encoder& encoder_;
  int threads_;
  TokenWriter& out_;
  bool text_cells_ = false;
  EncodingReport report_;
  Counts& counts_ = report_.counts;
  int64_t promptless_rows_ = 0;
  std::string promptless_columns_;
  std::string first_whole_text_;  ///< the place of the first row with no prompt column
  std::vector<Vote> votes_;
  std::vector<PendingRow> lists_;
  /// The place in `lists_` of the list of each prompt and PendingRow::scope().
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
  const auto& [options, rows, its_limits, skips, never_cached, its_encoding, turns, not_cached] = *this;
  const auto& [columns, needs, as_chat, winner, refuses_media, renderer, its_thumbs, ignored] = options;
  const auto& [length, prompt_length, cuts] = its_limits;
  const auto& [names, no_prompt] = static_cast<const Columns&>(columns);
  const auto& [special, has_reward_head, pad, lets_drop] = its_encoding;
  digest.add_field(dump_json({names, columns.unit, no_prompt, columns.only_prompts, columns.split_by,
                              filter().write(columns.where)}));
  digest.add_field(
      dump_json({needs, as_chat, refuses_media, renderer != nullptr, thumbs().write(its_thumbs), ignored}));
  digest.add_field(
      dump_json({winner_values().write(winner), rows.value_or(0), length, prompt_length.value_or(0), cuts}));
  digest.add_field(dump_json({skips, never_cached, special, has_reward_head, pad.value_or(-1), lets_drop,
                              turns ? format_as(*turns) : "auto"}));
}

void EncodingReport::apply_pooling(std::vector<Example>& examples) const {
  for (const Drop cause : {Drop::pooled, Drop::tie}) {
    if (counts.count(cause) > 0) erase_rows(examples, counts.dropped.at(cause));
  }
  for (const auto& [row, factor] : pooled_weights) {
    for (Example& example : std::ranges::equal_range(examples, row, {}, &Example::row))
      example.facts.weight *= factor;
  }
}

void EncodingReport::handle_bad_row(const std::string& place, const std::string& cause, int64_t row,
                                    const EncodingSettings& settings) {
  constexpr size_t kMostShown = 5;
  const std::string message = fmt::format("{}: {}", place, cause);
  if (!settings.skips_bad_rows)
    throw RowError(message + (row == 1 ? "" : " (data.on_bad_row=skip leaves such rows out)"),
                   fmt::format("{}: this row cannot be used; {}", place, kAskInspect));
  if (skipped.size() < kMostShown) skipped.push_back(message);
}

EncodingReport encode_source(const SourceFiles& source, const EncodingSettings& settings,
                             const Encoder& encoder, int threads, TokenWriter& out) {
  return SourceEncoder(settings, encoder, threads, out).read(source);
}

}  // namespace prefopt
