#include "data/tokenising.h"

#include <algorithm>
#include <atomic>

#include "base/parallel.h"
#include "base/progress.h"
#include "base/quantities.h"
#include "data/columns.h"
#include "data/common_prompt.h"
#include "data/messages.h"
#include "data/records.h"
#include "data/special_tokens.h"
#include "data/truncation.h"

namespace prefopt {
namespace {

/// Rows are read in blocks of about this size for each thread.
constexpr size_t kBlockBytes = size_t{1} << 20;
constexpr size_t kMostSkipsShown = 5;

/// One record on its way to becoming an example.
struct Work {
  Record record;

  Encoded example{};
  std::string shape{};
  Cuts cuts{};
  std::optional<Drop> drop{};
  std::string columns_beside{};  ///< the columns of a row that lacks a prompt but has a candidate
  std::optional<uint64_t> unit{};
  std::string error{};
  bool fatal = false;
  bool spells_special_token = false;
};

/// An InputError whose message reveals nothing about the rows' content.
class RedactedError : public InputError {
 public:
  using InputError::InputError;
};
constexpr const char* kWithheld =
    "a private run does not quote its rows, so run `prefopt inspect` for the cause";

bool has_identical_answers(const Encoded& example) {
  return example.answers.size() == 2 && example.answers[0] == example.answers[1];
}

/// Whether an answer holds a user's turn, as when two conversations diverge before their last turn.
bool has_user_turn_in_answer(const Row& row) {
  if (row.shape == "transcripts") {
    return std::ranges::any_of(row.answers, [](const Json& answer) {
      return answer.get_ref<const std::string&>().find(kHumanTurn) != std::string::npos;
    });
  }
  const auto from_user = [](const Json& message) {
    return has_role(message, "user") || has_role(message, "system");
  };
  return row.form == Row::Form::messages && std::ranges::any_of(row.answers, [&](const Json& answer) {
           return std::ranges::any_of(answer, from_user);
         });
}

class Tokeniser {
 public:
  Tokeniser(const Tokenising& settings, const Encoder& encoder, int threads, TokenWriter& out)
      : settings_(settings), encoder_(encoder), threads_(threads), out_(out) {}

  TokenisingReport read(const SourceFiles& source) && {
    for (const DataFile& file : source.files) {
      if (has_room(0)) read_file(file);
    }
    // Rows with no prompt would still train, from the BOS, on answers to no question.
    if (2 * promptless_rows_ > counts_.rows) {
      throw InputError(
          "{}: no column \"prompt\" (found: {}), and in {} of {} the answers have no common start to be "
          "one; name it as in data.columns={{prompt: q, chosen: a, rejected: b}}",
          source.files.front().name, promptless_columns_, promptless_rows_, counted(counts_.rows, "row"));
    }
    return {std::move(counts_), std::move(skipped_), std::move(units_)};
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

  void take_block(const std::string& name, std::vector<Work> block) {
    // Rows after one that will stop the run are left alone: each might take a template's whole allowance.
    std::atomic<size_t> stop = block.size();
    for_each_index(block.size(), threads_, [&](size_t index) {
      Work& work = block[index];
      try {
        if (index < stop) work.drop = convert(work);
      } catch (const InputError& error) {
        work.drop = Drop::malformed;
        work.error = error.what();
        work.fatal |= dynamic_cast<const UnusableTokenizer*>(&error) != nullptr;
        for (size_t seen = stop; (work.fatal || !settings_.skips_bad_rows) && index < seen;)
          stop.compare_exchange_weak(seen, index);
      }
    });
    for (Work& work : block) take(name, work);
    if (since_notice_.seconds() < 4 || settings_.hides_rows) return;
    notice(fmt::format("{}: {} tokenised", name, counted(counts_.rows, "row")));
    since_notice_ = {};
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

  std::optional<Drop> convert(Work& work) const {
    const Json object = work.record.parse();
    if (object.is_object()) find_unit(object, work);
    const Row row = parse_row(object, settings_.row, text_cells_);
    if (row.lacks_prompt && object.size() > row.answers.size()) work.columns_beside = column_names(object);
    work.shape = row.shape;
    if (has_user_turn_in_answer(row)) return Drop::user_turn_in_answer;
    Encoded& example = work.example = encoder_.encode(row, settings_.split_special_tokens);
    // Plain text is often written with the model's special tokens on purpose.
    work.spells_special_token =
        row.form == Row::Form::messages && spells_special_token(row, encoder_.tokenizer());
    if (example.prompt.empty()) return Drop::no_prompt;
    if (std::ranges::any_of(example.answers, &Tokens::empty)) return Drop::no_answer;
    if (has_identical_answers(example)) return Drop::identical_answers;
    work.cuts =
        truncate(example, settings_.max_length, settings_.max_prompt_length, encoder_.tokenizer().bos());
    return has_identical_answers(example) ? std::optional(Drop::identical_after_cut) : std::nullopt;
  }

  /// Treats a row with no prompt column as malformed if other rows have one, and not as a whole text.
  void check_prompt_column(const std::string& name, Work& work) {
    constexpr const char* kCause = "no column \"prompt\", which other rows have";
    if (work.shape == "text" && !first_whole_text_.empty())
      throw InputError("{}: {}; add it, or keep such rows in a source of their own", first_whole_text_,
                       kCause);
    if (work.shape != "whole texts" || work.drop) return;
    if (counts_.shapes.contains("text")) {
      work.drop = Drop::malformed;
      work.error = kCause;
      work.fatal = settings_.is_private;
    } else if (first_whole_text_.empty()) {
      first_whole_text_ = name + work.record.place;
    }
  }

  void take(const std::string& name, Work& work) {
    const int64_t row = ++counts_.rows;
    check_prompt_column(name, work);
    if (work.unit) units_.emplace_back(row, *work.unit);
    if (work.drop == Drop::malformed) {
      const std::string message = fmt::format("{}{}: {}", name, work.record.place, work.error);
      if (work.fatal) throw RedactedError("{}", message);
      if (!settings_.skips_bad_rows && settings_.hides_rows)
        throw RedactedError("{}{}: this row cannot be used; {}", name, work.record.place, kWithheld);
      if (!settings_.skips_bad_rows)
        throw InputError("{}{}", message, row == 1 ? "" : " (data.on_bad_row=skip leaves such rows out)");
      if (skipped_.size() < kMostSkipsShown && !settings_.hides_rows) skipped_.push_back(message);
    } else {
      ++counts_.shapes[work.shape];
    }
    if (!work.columns_beside.empty()) {
      ++promptless_rows_;
      promptless_columns_ = std::move(work.columns_beside);
    }
    if (work.drop) {
      counts_.dropped[*work.drop].push_back(row);
      return;
    }
    if (work.cuts.prompt) counts_.prompts_cut.push_back(row);
    if (work.cuts.answer) counts_.answers_cut.push_back(row);
    if (work.spells_special_token) counts_.special_tokens.push_back(row);
    out_.add(work.example, row);
  }

  const Tokenising& settings_;
  const Encoder& encoder_;
  int threads_;
  TokenWriter& out_;
  bool text_cells_ = false;
  Counts counts_;
  std::vector<std::string> skipped_;
  std::vector<std::pair<int64_t, uint64_t>> units_;
  int64_t promptless_rows_ = 0;
  std::string promptless_columns_;
  std::string first_whole_text_;  ///< the place of the first row with no prompt column
  Stopwatch since_notice_;
};

}  // namespace

void Tokenising::describe_to(Digest& digest) const {
  // Structured bindings stop compiling when a field is added, so none can be forgotten here.
  const auto& [options, rows, length, prompt_length, skips, never_cached, hidden, keeps] = *this;
  const auto& [columns, needs_pair, as_chat] = options;
  const auto& [prompt, chosen, rejected, system, unit, no_prompt] = columns;
  digest.add_field(
      dump_json({prompt, chosen, rejected, system, unit, no_prompt, needs_pair, as_chat, rows.value_or(0),
                 length, prompt_length.value_or(0), skips, never_cached, hidden, keeps}));
}

TokenisingReport tokenise(const SourceFiles& source, const Tokenising& settings, const Encoder& encoder,
                          int threads, TokenWriter& out) {
  try {
    return Tokeniser(settings, encoder, threads, out).read(source);
  } catch (const RedactedError&) {
    throw;
  } catch (const InputError&) {
    if (!settings.hides_rows) throw;
    for (const DataFile& file : source.files) {
      if (!is_pipe(file.path()))
        static_cast<void>(File(file.path(), File::Mode::read).size());  // throws if it is missing
    }
    throw InputError("{} cannot be read as rows; {}", source.description, kWithheld);
  }
}

}  // namespace prefopt
