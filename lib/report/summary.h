#pragma once

#include <map>

#include "report/run_results.h"

namespace prefopt {

/// The contents of `summary.json`. A figure is empty if a private run hides it, or the run is unfinished.
struct Summary {
  struct Versions {
    std::string prefopt{};
    std::string libtorch{};
    OrNull<std::string> model_commit{};

    static void for_each_field(auto& self, auto visit) {
      visit("prefopt", self.prefopt);
      visit("libtorch", self.libtorch);
      visit("model_commit", self.model_commit);
    }
  };

  int format_version = 0;
  std::optional<int64_t> steps;
  std::optional<int64_t> skipped_steps;
  std::optional<double> train_seconds;
  std::optional<double> reference_seconds;
  std::optional<double> wait_seconds;
  std::optional<double> startup_seconds;
  std::optional<double> load_seconds;
  std::optional<double> digest_seconds;
  std::optional<int64_t> peak_memory_bytes;
  std::optional<int64_t> memory_retries;
  std::optional<double> peak_flops;

  // The settings that `auto` or `null` left open, as they were decided.
  RunChoices choices;
  std::optional<int64_t> memory_limit;
  std::optional<double> learning_rate;
  std::optional<int64_t> warmup_steps;
  std::optional<double> max_grad_norm;
  std::optional<Dtype> dtype;
  OrNull<double> beta;
  std::optional<bool> prompt_loss;
  OrNull<double> lora_alpha;
  std::optional<int64_t> trained_parameters;

  Json data;  ///< Dataset::summary()
  Metrics initial_metrics = Json::object();
  Metrics final_metrics = Json::object();
  std::optional<std::vector<Sample>> samples;
  std::optional<CheckedAnswers> answers;
  std::optional<std::vector<RoundResult>> rounds;
  std::optional<ShownEpisodes> episodes;
  std::optional<bool> stopped_early;
  std::optional<std::string> model;  ///< the result's folder, unless it is an adapter
  std::optional<std::string> adapter;
  Versions versions;
  std::optional<BestModel> best;
  Json profile;  ///< Profile::summary()
  Json inputs;   ///< the digests of what the run read
  Json origin;   ///< read_origin()
  OrNull<int64_t> resumed_from_step;
  Json privacy;                                                      ///< Ledger::report()
  std::optional<std::string> date;                                   ///< the day on which a private run ended
  std::optional<std::map<std::string, std::string>> weights_sha256;  ///< a private run's digests, by file
  std::vector<std::string> logged_warnings;
  std::optional<std::string> config_sha256;
  std::optional<std::string> report;
  std::optional<std::vector<std::string>> warnings;

  static void for_each_field(auto& self, auto visit) {
    visit("format_version", self.format_version);
    visit("steps", self.steps);
    visit("skipped_steps", self.skipped_steps);
    visit("train_seconds", self.train_seconds);
    visit("reference_seconds", self.reference_seconds);
    visit("wait_seconds", self.wait_seconds);
    visit("startup_seconds", self.startup_seconds);
    visit("load_seconds", self.load_seconds);
    visit("digest_seconds", self.digest_seconds);
    visit("peak_memory_bytes", self.peak_memory_bytes);
    visit("memory_retries", self.memory_retries);
    visit("peak_flops", self.peak_flops);
    RunChoices::for_each_field(self.choices, visit);
    visit("memory_limit", self.memory_limit);
    visit("learning_rate", self.learning_rate);
    visit("warmup_steps", self.warmup_steps);
    visit("max_grad_norm", self.max_grad_norm);
    visit("dtype", self.dtype);
    visit("beta", self.beta);
    visit("prompt_loss", self.prompt_loss);
    visit("lora_alpha", self.lora_alpha);
    visit("trained_parameters", self.trained_parameters);
    visit("data", self.data);
    visit("initial_metrics", self.initial_metrics);
    visit("final_metrics", self.final_metrics);
    visit("samples", self.samples);
    visit("answers", self.answers);
    visit("rounds", self.rounds);
    visit("episodes", self.episodes);
    visit("stopped_early", self.stopped_early);
    visit("model", self.model);
    visit("adapter", self.adapter);
    visit("versions", self.versions);
    visit("best", self.best);
    visit("profile", self.profile);
    visit("inputs", self.inputs);
    visit("origin", self.origin);
    visit("resumed_from_step", self.resumed_from_step);
    visit("privacy", self.privacy);
    visit("date", self.date);
    visit("weights_sha256", self.weights_sha256);
    visit("logged_warnings", self.logged_warnings);
    visit("config_sha256", self.config_sha256);
    visit("report", self.report);
    visit("warnings", self.warnings);
  }
};

}  // namespace prefopt
