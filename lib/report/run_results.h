#pragma once

#include "report/record.h"

// The results that a run collects. Its checkpoints and its summary both store these records.
namespace prefopt {

/// A line of `metrics.jsonl`: numbers by name. The objective decides which names there are.
using Metrics = Json;

/// Whether a line has the results on held-out rows or prompts.
inline bool is_evaluation(const Metrics& line) {
  return line.contains("eval_loss") || line.contains("eval_reward");
}

/// Statistics of a set of answers, computed without a judge.
struct AnswerFigures {
  double length = NAN;        ///< the mean number of tokens, with any stop token
  double stop_share = NAN;    ///< the share that end by themselves
  double repetition = NAN;    ///< the mean share of an answer's 4-grams of tokens that occur earlier in it
  double same_opening = NAN;  ///< the share that begin with the commonest first four tokens

  static void for_each_field(auto& self, auto visit) {
    visit("length", self.length);
    visit("stop_share", self.stop_share);
    visit("repetition", self.repetition);
    visit("same_opening", self.same_opening);
  }
};

/// A prompt with the model's greedy answers before and after training.
struct Sample {
  std::string prompt;
  std::optional<std::string> before{};
  std::optional<std::string> after{};

  static void for_each_field(auto& self, auto visit) {
    visit("prompt", self.prompt);
    visit("before", self.before);
    visit("after", self.after);
  }
};

/// The answers to a few held-out prompts, which show whether the model degenerates.
struct CheckedAnswers {
  int64_t prompts = 0;
  int64_t max_tokens = 0;
  AnswerFigures held_out{};  ///< the figures of those rows' own best answers
  std::vector<Sample> texts{};
  std::optional<AnswerFigures> before{};
  std::optional<AnswerFigures> after{};

  static void for_each_field(auto& self, auto visit) {
    visit("prompts", self.prompts);
    visit("max_tokens", self.max_tokens);
    visit("held_out", self.held_out);
    visit("texts", self.texts);
    visit("before", self.before);
    visit("after", self.after);
  }
};

/// An online round that has been judged.
struct RoundResult {
  int64_t step = 0;  ///< the last step before the round
  double epoch = 0;
  int64_t number = 0;
  double score = NAN;
  double untied_share = 0;  ///< the share of the prompts that have a better and a worse answer
  AnswerFigures answers{};

  static void for_each_field(auto& self, auto visit) {
    visit("step", self.step);
    visit("epoch", self.epoch);
    visit("online/round", self.number);
    visit("online/score", self.score);
    visit("online/untied_share", self.untied_share);
    visit("online/length", self.answers.length);
    visit("online/stop_share", self.answers.stop_share);
    visit("online/repetition", self.answers.repetition);
    visit("online/same_opening", self.answers.same_opening);
  }
};

/// A few episodes of one step or evaluation, for people to read.
struct ShownEpisodes {
  struct Text {
    std::string prompt;
    std::string answer;
    double reward = NAN;

    static void for_each_field(auto& self, auto visit) {
      visit("prompt", self.prompt);
      visit("answer", self.answer);
      visit("reward", self.reward);
    }
  };

  int64_t step = 0;
  bool is_held_out = false;
  std::vector<Text> best{};
  std::vector<Text> worst{};

  static void for_each_field(auto& self, auto visit) {
    visit("step", self.step);
    visit("is_held_out", self.is_held_out);
    visit("best", self.best);
    visit("worst", self.worst);
  }
};

/// The evaluation of the model in `best/`, as `best.json` and the summary store it.
struct BestModel {
  std::optional<int> format_version{};  ///< set in `best.json`
  std::string metric{};
  int64_t step = 0;
  double value = NAN;
  Metrics metrics{};
  std::optional<int64_t> chosen_from{};  ///< the number of evaluations, once the run has ended
  std::optional<std::string> path{};     ///< set in the summary

  static void for_each_field(auto& self, auto visit) {
    visit("format_version", self.format_version);
    visit("metric", self.metric);
    visit("step", self.step);
    visit("value", self.value);
    visit("metrics", self.metrics);
    visit("chosen_from", self.chosen_from);
    visit("path", self.path);
  }
};

/// The values that a run chose for its `auto` settings.
struct RunChoices {
  int64_t effective_batch_size = 0;
  int64_t batch_size = 0;
  int64_t gradient_accumulation_steps = 0;
  int ranks = 0;
  Shard shard{};
  int64_t micro_batch_tokens = 0;
  int64_t shared_tokens = 0;
  Device device{};
  Precision precision{};
  int threads = 0;
  Padding padding{};
  int64_t recomputed_layers = 0;
  std::optional<int64_t> logits_bytes{};
  Offload offload{};

  /// Whether the choices were made for this number of ranks and this device, and so can be reused.
  [[nodiscard]] bool has_topology(int its_ranks, bool on_gpu) const {
    return ranks == its_ranks && (device == Device::cuda) == on_gpu;
  }

  static void for_each_field(auto& self, auto visit) {
    visit("effective_batch_size", self.effective_batch_size);
    visit("batch_size", self.batch_size);
    visit("gradient_accumulation_steps", self.gradient_accumulation_steps);
    visit("ranks", self.ranks);
    visit("shard", self.shard);
    visit("micro_batch_tokens", self.micro_batch_tokens);
    visit("shared_tokens", self.shared_tokens);
    visit("device", self.device);
    visit("precision", self.precision);
    visit("threads", self.threads);
    visit("padding", self.padding);
    visit("recomputed_layers", self.recomputed_layers);
    visit("logits_bytes", self.logits_bytes);
    visit("offload", self.offload);
  }
};

}  // namespace prefopt
