#include "base/console/progress.h"
#include "base/console/stop.h"
#include "base/os/subprocess.h"
#include "base/text/unicode.h"
#include "data/rows/messages.h"
#include "judge/judge.h"

namespace prefopt {
namespace {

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

class CommandJudge final : public Judge {
 public:
  explicit CommandJudge(const JudgeConfig& config)
      : command_(config.command.value_or(std::vector<std::string>())),
        timeout_(config.timeout_seconds.value_or(JudgeConfig::kDefaultTimeout)),
        name_(fmt::format("the judge's command ({})", command_.at(0))) {
    for (std::string& word : command_) word = expand_home(word);
  }

  void prepare(const PromptRow& /*example*/) override {
    if (is_program(command_[0])) return;
    throw InputError(
        "the judge's program \"{}\" is not found, or is not executable; no shell reads the command, so list "
        "each word apart, as in {{command: [python3, judge.py]}}",
        excerpt(command_[0]));
  }

  void score(std::span<AnswerGroup> groups) override {
    std::string input;
    size_t count = 0;
    for (const AnswerGroup& group : groups) {
      Json line{{"prompt", group.prompt->as_written()}};
      if (!group.prompt->columns.empty()) line["columns"] = group.prompt->columns;
      for (size_t index = 0; const std::string& answer : group.answers) {
        line["finish_reason"] = group.cut.contains(index++) ? "length" : "stop";
        line["answer"] = answer;  // The answer comes last, so that a script can cut it out with sed.
        input += dump_json(line) + "\n";
        ++count;
      }
    }
    // A failed program may have skipped a line, so none of its numbers is kept.
    const std::vector<double> scores = count > 0 ? run(input, count) : std::vector<double>();
    if (scores.empty()) return;
    for (auto next = scores.begin(); AnswerGroup& group : groups) {
      group.scores.assign(next, next + std::ssize(group.answers));
      next += std::ssize(group.answers);
    }
  }

 private:
  /// Runs the program and returns its `count` scores, or none if the run is asked to stop.
  [[nodiscard]] std::vector<double> run(std::string_view input, size_t count) const {
    Progress progress("judging", static_cast<int64_t>(count));
    Subprocess program(command_, input);
    PrintedScores printed(name_, count);
    Stopwatch idle;
    for (int64_t work = 0; const auto piece = program.read();) {
      if (stop_requested()) return {};
      printed.add(*piece);
      progress.advance_to(std::ssize(printed.scores()));
      const int64_t now = program.input_read() + std::ssize(printed.scores());
      if (std::exchange(work, now) != now) idle = {};
      if (idle.seconds() > timeout_)
        throw RunError(
            "{} did nothing for {} s, after {} of {} numbers; if it is only slow, have it flush each line, "
            "or raise its timeout_seconds",
            name_, timeout_, printed.scores().size(), count);
    }
    if (stop_requested()) return {};  // A scheduler signals the program too.
    if (!program.failure().empty()) throw RunError("{} {}", name_, program.failure());
    printed.add("\n");
    if (printed.scores().size() < count)
      throw RunError("{} printed {} for {}; it must print one for each line that it reads", name_,
                     counted(std::ssize(printed.scores()), "number"),
                     counted(static_cast<int64_t>(count), "answer"));
    return printed.scores();
  }

  std::vector<std::string> command_;
  double timeout_;
  std::string name_;
};

}  // namespace

std::unique_ptr<Judge> command_judge(const JudgeConfig& config) {
  return std::make_unique<CommandJudge>(config);
}

}  // namespace prefopt
