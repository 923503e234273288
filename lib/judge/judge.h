#pragma once

#include <map>
#include <memory>

#include "data/episode.h"
#include "data/generation.h"
#include "data/rows/prompt_row.h"

namespace prefopt {

/// Several answers to one prompt.
struct AnswerGroup {
  /// The rest of an answer's episode.
  struct Context {
    Finish finish = Finish::stop;
    Json earlier_turns = Json::array();  ///< the tool calls and results before the answer, as messages
    std::optional<bool>
        starts_in_reasoning{};  ///< overrides PromptRow::opens_reasoning, for another model's answer
  };

  void add(const Generation& made) {
    answers.push_back(made.text);
    contexts.push_back({made.has_stopped ? Finish::stop : Finish::length});
  }
  [[nodiscard]] Context context(size_t answer) const {
    return contexts.empty() ? Context() : contexts[answer];
  }
  [[nodiscard]] bool starts_in_reasoning(size_t answer) const {
    return context(answer).starts_in_reasoning.value_or(prompt->opens_reasoning);
  }

  const PromptRow* prompt;
  std::vector<std::string> answers;  ///< the model's last turn in each episode
  std::vector<double> scores{};      ///< one for each answer, once it is judged; finite, and higher is better
  std::vector<Context> contexts{};   ///< one for each answer, or none if all are single turns that stopped
  std::string refusal{};             ///< why the judge gave no verdict, in which case there are no scores
  /// The scores of each judge of a JudgeList that has had its turn. They are empty if it gave no verdict.
  std::map<size_t, std::vector<double>> parts{};
};

/// The way that a judge is called.
enum class JudgeUse : uint8_t {
  in_bulk,   ///< on all the answers of a round or a comparison at once
  streaming  ///< again and again on a few answers, while others are sampled
};

/// The answer that a judge is tried on.
inline constexpr const char* kTrialAnswer = "Yes.";

/// Scores a model's answers.
class Judge {
 public:
  Judge() = default;
  Judge(const Judge&) = delete;
  Judge& operator=(const Judge&) = delete;
  virtual ~Judge() = default;

  /// Whether the judge scores answers to this row. Throws an InputError if the row is malformed for it.
  [[nodiscard]] virtual bool applies_to(const PromptRow& /*prompt*/) const { return true; }
  /// Fetches all that judging needs and tries it on one answer, so that a mistake is found before any
  /// sampling.
  virtual void prepare(const PromptRow& /*example*/) {}
  /// Scores the groups. It throws a RunError on failure, and returns early on a request to stop. Either way,
  /// the groups that have scores keep them.
  virtual void score(std::span<AnswerGroup> groups) = 0;

  /// Whether a score only compares an answer with the others of its group.
  [[nodiscard]] virtual bool is_relative() const { return false; }
  /// Whether score() should run on another thread while the model samples. It is known after prepare().
  [[nodiscard]] virtual bool overlaps_sampling() const { return false; }
  /// The number of weight elements that the judge holds on the run's device while it scores.
  [[nodiscard]] virtual int64_t weight_elements() const { return 0; }
};

/// Makes a judge of a program, which gets a line of JSON for each answer and prints a number for each.
std::unique_ptr<Judge> command_judge(const JudgeConfig& config, JudgeUse use = JudgeUse::in_bulk);

/// Makes a built-in checker, which scores an answer 1 or 0.
std::unique_ptr<Judge> checker_judge(const JudgeConfig& config);
/// Makes a judge of an OpenAI-compatible chat endpoint, which compares each pair of answers in both orders.
/// An answer's score is its win rate. The judge fails if over a fifth of the groups get no verdict.
std::unique_ptr<Judge> endpoint_judge(const JudgeConfig& config, JudgeUse use = JudgeUse::in_bulk);

}  // namespace prefopt
