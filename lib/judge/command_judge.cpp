#include "base/console/progress.h"
#include "base/console/stop.h"
#include "base/os/subprocess.h"
#include "base/text/unicode.h"
#include "data/rows/messages.h"
#include "judge/judge.h"

namespace prefopt {
namespace {

/// The variable that makes Python pass each score on at once.
constexpr const char* kUnbuffered = "PYTHONUNBUFFERED=1";

/// Parses the scores in a program's output, which arrives in pieces.
class PrintedScores {
 public:
  PrintedScores(std::string name, size_t expected) : name_(std::move(name)), expected_(expected) {}

  void add(std::string_view piece) {
    constexpr size_t kLongestLine = 4096;
    for (const char c : piece) {
      if (c != '\n') line_ += c;
      if (c == '\n' || line_.size() > kLongestLine) end_line();
    }
  }
  [[nodiscard]] const std::vector<double>& scores() const { return scores_; }
  [[nodiscard]] int64_t expected() const { return static_cast<int64_t>(expected_); }
  [[nodiscard]] bool is_whole() const { return scores_.size() == expected_; }

 private:
  void end_line() {
    constexpr int64_t kMostBlank = 1000;
    const std::string line(trim(std::exchange(line_, {})));
    if (line.empty() && ++blank_lines_ < kMostBlank) return;
    blank_lines_ = 0;
    const std::optional<double> score = as_number(line);
    if (!score)
      throw RunError(
          "{} printed \"{}\" for answer {}; it must print one finite number on each line, and anything else "
          "to standard error",
          name_, excerpt(line), scores_.size() + 1);
    if (scores_.size() == expected_)
      throw RunError("{} printed more numbers than the {} that it got; it must print one for each line",
                     name_, counted(static_cast<int64_t>(expected_), "answer"));
    scores_.push_back(*score);
  }

  std::string name_;
  size_t expected_;
  std::string line_;
  int64_t blank_lines_ = 0;
  std::vector<double> scores_;
};

/// The line that a program gets for one answer.
std::string line_for(const AnswerGroup& group, size_t index) {
  const PromptRow& prompt = *group.prompt;
  const std::string& answer = group.answers[index];
  const AnswerGroup::Context context = group.context(index);
  const auto [reasoning, reply] = split_reasoning(answer, group.starts_in_reasoning(index));
  Json messages = prompt.row.form == Row::Form::messages
                      ? prompt.row.prompt
                      : Json::array({make_message("user", prompt.row.prompt)});
  messages.insert(messages.end(), context.earlier_turns.begin(), context.earlier_turns.end());
  messages.push_back(make_message("assistant", reply));
  if (!reasoning.empty()) messages.back()["reasoning_content"] = reasoning;

  Json line{{"prompt", prompt.as_written()}};
  if (!prompt.columns.empty()) line["columns"] = prompt.columns;
  line["messages"] = std::move(messages);
  line["reasoning"] = reasoning;
  line["finish_reason"] = format_as(context.finish);
  line["answer"] = answer;  // The answer comes last, so that a script can cut it out with sed.
  return dump_json(line) + "\n";
}

class CommandJudge final : public Judge {
 public:
  CommandJudge(const JudgeConfig& config, JudgeUse use)
      : command_(config.command.value_or(std::vector<std::string>())),
        timeout_(config.timeout_seconds.value_or(JudgeConfig::kDefaultTimeout)),
        name_(fmt::format("the judge's command ({})", command_.at(0))),
        use_(use) {
    for (std::string& word : command_) word = expand_home(word);
  }
  ~CommandJudge() override {
    if (alive_) alive_->let_finish();
  }

  void prepare(const PromptRow& example) override {
    require_program("the judge's program", command_[0]);
    const std::string line = line_for({&example, {kTrialAnswer}}, 0);
    if (use_ == JudgeUse::in_bulk) {
      static_cast<void>(run_once(line, 1));
    } else if (!start_for_good(line)) {
      notice(
          fmt::format("{} prints only when its input ends, so it is started anew for each batch; to keep it "
                      "alive, have it flush each score before it reads on",
                      name_));
    }
  }

  [[nodiscard]] bool overlaps_sampling() const override { return alive_.has_value(); }

  void score(std::span<AnswerGroup> groups) override {
    std::string input;
    size_t count = 0;
    for (const AnswerGroup& group : groups) {
      for (size_t index = 0; index < group.answers.size(); ++index, ++count) input += line_for(group, index);
    }
    if (count == 0) return;
    // A failed program may have skipped a line, so none of its numbers is kept.
    const std::vector<double> scores = alive_ ? ask(*alive_, input, count) : run_once(input, count);
    if (scores.empty()) return;
    for (auto next = scores.begin(); AnswerGroup& group : groups) {
      group.scores.assign(next, next + std::ssize(group.answers));
      next += std::ssize(group.answers);
    }
  }

 private:
  /// Starts the program and tries it on a line. Keeps it and returns true if it answers with its input open.
  bool start_for_good(std::string_view line) {
    double patience = 1;
    for (int tries = 0; tries < 2; ++tries) {
      Subprocess& program = alive_.emplace(command_, std::vector<std::string>{kUnbuffered});
      program.send(line);
      PrintedScores printed(name_, 1);
      Stopwatch silent;
      read_until(program, printed, [&] {
        if (!program.has_read_all()) silent = {};
        return printed.is_whole() || silent.seconds() > patience;
      });
      if (printed.is_whole() || stop_requested()) return true;
      const Stopwatch since_end;
      program.close_input();
      read_until(program, printed, [&] { return printed.is_whole(); });
      const double delay = since_end.seconds();
      finish(program, printed);
      // The program may have been waiting for the end of its input, or may only be slow.
      patience = 2 * (patience + delay);
    }
    alive_.reset();
    return false;
  }

  // The next two return `count` scores, or none if the run is asked to stop.

  [[nodiscard]] std::vector<double> run_once(std::string_view input, size_t count) const {
    Subprocess program(command_, {kUnbuffered});
    program.send(input);
    program.close_input();
    PrintedScores printed(name_, count);
    return finish(program, printed);
  }

  [[nodiscard]] std::vector<double> ask(Subprocess& program, std::string_view input, size_t count) const {
    // A surplus number would shift all the later scores to other answers.
    if (!trim(program.read(0).value_or("")).empty())
      throw RunError(
          "{} printed more than one line for an answer; it must print anything else to standard error",
          name_);
    program.send(input);
    PrintedScores printed(name_, count);
    read_until(program, printed, [&] { return printed.is_whole(); });
    return printed.is_whole() ? printed.scores() : finish(program, printed);
  }

  /// Reads scores until `is_done`, the program's end or a request to stop.
  void read_until(Subprocess& program, PrintedScores& printed, const std::function<bool()>& is_done) const {
    std::optional<Progress> progress;
    if (use_ == JudgeUse::in_bulk && printed.expected() > 1) progress.emplace("judging", printed.expected());
    Stopwatch idle;
    for (int64_t work = 0; !is_done() && !stop_requested();) {
      const std::optional<std::string> piece = program.read();
      if (!piece) return;
      printed.add(*piece);
      if (progress) progress->advance_to(std::ssize(printed.scores()));
      const int64_t now = program.input_read() + std::ssize(printed.scores());
      if (std::exchange(work, now) != now) idle = {};
      if (idle.seconds() > timeout_)
        throw RunError(
            "{} did nothing for {} s, after {} of {} numbers; if it is only slow, have it flush each line, "
            "or raise its timeout_seconds",
            name_, timeout_, printed.scores().size(), printed.expected());
    }
  }

  /// Waits for the program's end, and checks that it succeeded and printed every score.
  std::vector<double> finish(Subprocess& program, PrintedScores& printed) const {
    read_until(program, printed, [] { return false; });
    if (stop_requested()) return {};  // A scheduler signals the program too.
    if (!program.failure().empty()) throw RunError("{} {}", name_, program.failure());
    printed.add("\n");
    if (!printed.is_whole())
      throw RunError("{} printed {} for {}; it must print one for each line that it reads", name_,
                     counted(std::ssize(printed.scores()), "number"), counted(printed.expected(), "answer"));
    return printed.scores();
  }

  std::vector<std::string> command_;
  double timeout_;
  std::string name_;
  JudgeUse use_;
  std::optional<Subprocess> alive_;  ///< the program, if it runs for as long as this judge lives
};

}  // namespace

std::unique_ptr<Judge> command_judge(const JudgeConfig& config, JudgeUse use) {
  return std::make_unique<CommandJudge>(config, use);
}

}  // namespace prefopt
