#include "data/dataset.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/progress.h"
#include "base/text_file.h"
#include "base/unicode.h"
#include "data/common_prompt.h"
#include "data/messages.h"
#include "data/split.h"
#include "data/truncation.h"

namespace prefopt {
namespace {

constexpr size_t kMaxRowBytes = size_t{16} << 20;
/// Rows are read in blocks of about this size, and each block is tokenised on all threads.
constexpr size_t kBlockBytes = size_t{4} << 20;
constexpr size_t kMostSkipsShown = 5;

/// One line on its way to becoming an example.
struct Record {
  std::string text;
  int64_t line = 0;

  Example example;
  std::string shape;
  Cuts cuts;
  std::optional<Drop> drop;
  std::string columns_beside;  ///< of a row that lacks a prompt and has a column that might be one
  std::string error;
  bool fatal = false;
};

bool has_identical_answers(const Example& example) {
  return example.answers.size() == 2 && example.answers[0] == example.answers[1];
}

/// Conversations that part before their last turn leave later turns of the user on the answer's side.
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

class SourceReader {
 public:
  SourceReader(const Config& config, const Encoder& encoder, int threads, std::vector<Example>& examples)
      : config_(config), encoder_(encoder), threads_(threads), examples_(examples) {}

  Counts read(const std::vector<std::string>& files, const char* key) {
    for (const std::string& file : files) read_file(expand_home(file));
    if (counts_.rows == 0) throw InputError("{}: {} has no rows", key, files.front());
    // With a BOS to predict from, such rows would train, on answers to no question.
    if (2 * promptless_rows_ > counts_.rows) {
      throw InputError(
          "{}: no column \"prompt\" (found: {}), and in {} of {} rows the answers have no common start to be "
          "one; "
          "name it as in data.columns={{prompt: q, chosen: a, rejected: b}}",
          files.front(), promptless_columns_, promptless_rows_, counts_.rows);
    }
    if (examples_.empty()) {
      const bool lacks_prompts = counts_.dropped.contains(Drop::no_prompt);
      throw InputError(
          "{}: nothing is left to use: {}; {}", key, counts_.describe(),
          lacks_prompts ? "name the prompt's column in data.columns" : "check the rows and data.max_length");
    }
    return std::move(counts_);
  }

 private:
  void read_file(const fs::path& path) {
    LineReader reader(path, kMaxRowBytes);
    std::vector<Record> block;
    size_t bytes = 0;
    while (!config_.data.max_rows || counts_.rows + std::ssize(block) < *config_.data.max_rows) {
      auto line = reader.next();
      if (!line) break;
      if (trim(*line).empty()) continue;
      if (reader.line_number() == 1) refuse_other_formats(path, *line);
      bytes += line->size() + sizeof(Record);
      block.emplace_back().text = std::move(*line);
      block.back().line = reader.line_number();
      if (bytes < kBlockBytes) continue;
      take_block(path, std::exchange(block, {}));
      bytes = 0;
    }
    take_block(path, std::move(block));
  }

  static void refuse_other_formats(const fs::path& path, std::string_view first_line) {
    const char* format = nullptr;
    if (first_line.starts_with("PAR1")) format = "Parquet";
    if (first_line.starts_with("version https://git-lfs")) format = "a Git LFS pointer";
    if (trim(first_line).starts_with('[')) format = "a JSON array";
    if (trim(first_line) == "{") format = "JSON spread over several lines";
    if (format == nullptr) return;
    throw InputError("{}:1: this is {}; expected JSONL, with one JSON object on each line", path.string(),
                     format);
  }

  void take_block(const fs::path& path, std::vector<Record> block) {
    for_each_index(block.size(), threads_, [&](size_t index) {
      Record& record = block[index];
      try {
        record.drop = convert(record);
      } catch (const InputError& error) {
        record.drop = Drop::malformed;
        record.error = error.what();
        record.fatal = dynamic_cast<const UnusableTokenizer*>(&error) != nullptr;
      }
    });
    for (Record& record : block) take(path, record);
    if (since_notice_.seconds() < 10) return;
    notice(fmt::format("{}: {} rows tokenised", path.string(), counts_.rows));
    since_notice_ = {};
  }

  std::optional<Drop> convert(Record& record) const {
    if (!is_utf8(record.text)) throw InputError("not valid UTF-8; save the file as UTF-8");
    const Json object = parse_json(record.text);
    const Row row = parse_row(object, config_.data.columns, config_.objective.needs_pairs());
    if (row.lacks_prompt && object.size() > row.answers.size()) record.columns_beside = column_names(object);
    record.shape = row.shape;
    if (has_user_turn_in_answer(row)) return Drop::user_turn_in_answer;
    Example& example = record.example = encoder_.encode(row);
    if (example.prompt.empty()) return Drop::no_prompt;
    if (std::ranges::any_of(example.answers, &Tokens::empty)) return Drop::no_answer;
    if (has_identical_answers(example)) return Drop::identical_answers;
    record.cuts = truncate(example, config_.data.max_length, config_.data.max_prompt_length,
                           encoder_.tokenizer().bos());
    return has_identical_answers(example) ? std::optional(Drop::identical_after_cut) : std::nullopt;
  }

  void take(const fs::path& path, Record& record) {
    const int64_t row = record.example.row = ++counts_.rows;
    if (record.drop == Drop::malformed) {
      const std::string message = fmt::format("{}:{}: {}", path.string(), record.line, record.error);
      if (record.fatal) throw InputError("{}", message);
      if (config_.data.on_bad_row == "stop") {
        throw InputError("{}{}", message,
                         examples_.empty() ? "" : " (data.on_bad_row=skip leaves such rows out)");
      }
      if (counts_.dropped[Drop::malformed].size() < kMostSkipsShown) warn("skipping " + message);
    } else {
      ++counts_.shapes[record.shape];
    }
    if (!record.columns_beside.empty()) {
      ++promptless_rows_;
      promptless_columns_ = std::move(record.columns_beside);
    }
    if (record.drop) {
      counts_.dropped[*record.drop].push_back(row);
      return;
    }
    if (record.cuts.prompt) counts_.prompts_cut.push_back(row);
    if (record.cuts.answer) counts_.answers_cut.push_back(row);
    examples_.push_back(std::move(record.example));
  }

  const Config& config_;
  const Encoder& encoder_;
  int threads_;
  std::vector<Example>& examples_;
  Counts counts_;
  int64_t promptless_rows_ = 0;
  std::string promptless_columns_;
  Stopwatch since_notice_;
};

bool has_conversations(const Counts& counts) {
  return counts.shapes.contains("messages") || counts.shapes.contains("whole conversations");
}

}  // namespace

std::string Dataset::describe(bool list_rows) const {
  std::string text = "train: " + train_counts.describe(list_rows);
  if (eval_counts) return text + "\neval: " + eval_counts->describe(list_rows);
  return eval.empty() ? text
                      : fmt::format("{}\neval: {} of those rows, held out by prompt", text, eval.size());
}

Dataset load_dataset(const Config& config, const Encoder& encoder, int threads) {
  Dataset data;
  data.train_counts =
      SourceReader(config, encoder, threads, data.train).read(config.data.train, "data.train");
  if (!config.data.eval.empty()) {
    data.eval_counts = SourceReader(config, encoder, threads, data.eval).read(config.data.eval, "data.eval");
  } else if (config.data.eval_fraction > 0) {
    data.eval = hold_out_by_prompt(data.train, config.data.eval_fraction, config.training.seed);
    if (data.train_counts.shapes.contains("whole texts")) {
      warn(
          "these rows have no prompt column, so one prompt with answers that start differently may fall on "
          "both sides of data.eval_fraction");
    }
  }
  if (config.model.chat_template && !has_conversations(data.train_counts) &&
      !has_conversations(data.eval_counts.value_or(Counts()))) {
    throw InputError(
        "model.chat_template has no effect, since no row is a conversation; remove it, or write the rows "
        "as lists of messages");
  }
  return data;
}

}  // namespace prefopt
