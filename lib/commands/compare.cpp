#include "commands/compare.h"

#include <fmt/ranges.h>

#include <set>

#include "base/console/output_file.h"
#include "base/console/progress.h"
#include "base/console/stop.h"
#include "base/os/cache_files.h"
#include "base/os/machine.h"
#include "base/text/unicode.h"
#include "commands/judged_prompts.h"
#include "config/options/online_types.h"
#include "data/batch/sampler.h"
#include "data/rows/messages.h"
#include "model/device/gpu.h"
#include "report/findings/local_paths.h"
#include "report/pages/comparison.h"
#include "run/inputs/open_judge.h"
#include "train/infer/scoring.h"

namespace prefopt {
namespace {

using ModelPair = std::array<const PromptedModel*, 2>;

/// Describes the decoding and the judge. It omits the judge's arguments and address, which may hold a key.
std::string describe_method(const DecodingRequest& request, std::span<const JudgeConfig> judges) {
  std::vector<std::string> names = judge_names(judges);
  for (size_t index = 0; const JudgeConfig& judge : judges) {
    if (!judge.check)
      names[index] = last_part_of(judge.command ? judge.command->at(0) : judge.model.value_or(""));
    ++index;
  }
  const Sampling& sampling = request.sampling;
  const std::string decoding = sampling.temperature == 0
                                   ? "greedily"
                                   : fmt::format("at a temperature of {:g}, a top-p of {:g} and the seed {}",
                                                 sampling.temperature, sampling.top_p, sampling.seed);
  return fmt::format("Both models decoded {}, for at most {}.", decoding,
                     counted(request.max_tokens, "token")) +
         (judges.empty() ? "" : fmt::format(" The judge was {}.", fmt::join(names, " plus ")));
}

/// Whether each id means the same to both models, so that one can score the other's answers.
bool share_tokens(const PromptedModel& a, const PromptedModel& b) {
  if (a.saved.model.spec.vocabulary < b.saved.model.spec.vocabulary) return false;
  for (Token id = 0; id < b.saved.model.spec.vocabulary; ++id) {
    if (a.tokenizer.decode({&id, 1}) != b.tokenizer.decode({&id, 1})) return false;
  }
  return true;
}

/// A model's log-prob of one answer to each of its prompts.
std::vector<double> log_probs_of(const PromptedModel& prompted, const LoadedModel& frozen,
                                 std::span<const Generation> answers, const TrainingConfig& hardware) {
  std::vector<Encoded> encoded;
  for (const Generation& generation : answers)
    encoded.push_back({prompted.prompts[encoded.size()], {generation.tokens}});
  std::vector<Example> examples = examples_of(encoded);
  Group alone;
  Scorer scorer(frozen.decoder_as(prompted.saved.spec_for(examples)),
                {.limits = scoring_batch_size(hardware, frozen.backend.on_gpu())}, alone);
  std::vector<double> log_probs;
  for (const ExampleScores& scores : scorer.score_all(batch_of(examples))) log_probs.push_back(scores[1]);
  return log_probs;
}

/// Returns one sample of model B's own distribution for each prompt. Greedy answers cannot estimate the KL.
std::vector<Generation> samples_for_kl(const PromptedModel& prompted, const LoadedModel& frozen,
                                       DecodingRequest request, std::span<const Generation> answers) {
  if (request.sampling.temperature == 1 && request.sampling.top_p == 1) {
    std::vector<Generation> firsts;
    for (size_t index = 0; index < answers.size(); index += request.samples) firsts.push_back(answers[index]);
    return firsts;
  }
  request.sampling = {1, 1, request.sampling.seed};
  request.samples = 1;
  return prompted.answer_all(frozen, request, "sampling for the KL");
}

void decode_both(const ModelPair& models, const CompareRequest& request, const ops::Backend& backend,
                 Comparison& comparison) {
  const auto& [a, b] = models;
  const SavedWeights weights_of_a(a->saved), weights_of_b(b->saved);
  std::vector<Generation> samples;
  {
    const LoadedModel frozen = weights_of_b.load(backend);
    comparison.sides[1].answers = b->answer_all(frozen, request, "decoding with " + b->name);
    if (share_tokens(*a, *b)) samples = samples_for_kl(*b, frozen, request, comparison.sides[1].answers);
    comparison.log_ratios = log_probs_of(*b, frozen, samples, request.hardware);
  }
  gpu::release_cache();
  const LoadedModel frozen = weights_of_a.load(backend);
  comparison.sides[0].answers = a->answer_all(frozen, request, "decoding with " + a->name);
  for (size_t index = 0; const double log_prob : log_probs_of(*a, frozen, samples, request.hardware)) {
    comparison.log_ratios[index] -= log_prob;
    comparison.scored_tokens += std::ssize(samples[index++].tokens);
  }
}

/// The answers of a comparison that waits for its judge, in the cache. The key covers the prompts, the
/// settings, and the size and time of each of the models' files.
class UnjudgedAnswers {
 public:
  UnjudgedAnswers(const ModelPair& models, const CompareRequest& request, const ops::Backend& backend) {
    Digest key;
    key.add_field(
        dump_json({PREFOPT_VERSION, request.max_tokens, request.samples, request.sampling.temperature,
                   request.sampling.top_p, request.sampling.seed, format_as(backend.precision())}));
    for (const PromptedModel* prompted : models) {
      for (const Tokens& prompt : prompted->prompts) key.add_field(bytes_in(prompt));
      for (const fs::path& folder :
           {prompted->saved.own_source().folder(), prompted->saved.model.source.folder()}) {
        std::error_code unreadable;
        for (const fs::path& path : prompted->saved.gguf
                                        ? std::set{folder}
                                        : std::set<fs::path>(fs::directory_iterator(folder), {})) {
          if (path.extension() == ".html" || path.extension() == ".jsonl" ||
              !fs::is_regular_file(path, unreadable))
            continue;
          key.add_field(fmt::format("{} {} {}", fs::absolute(path).string(), fs::file_size(path),
                                    fs::last_write_time(path).time_since_epoch().count()));
        }
      }
    }
    path_ = cache_folder() / "answers" / (key.hex() + ".cbor");
  }

  bool restore(Comparison& comparison) const {
    if (!use_cache_entry(path_)) return false;
    const File file(path_, File::Mode::read);
    std::vector<uint8_t> bytes(file.size());
    file.read_at(0, bytes.data(), file.size());
    const Json stored = Json::from_cbor(bytes, true, false);
    if (stored.is_discarded()) return false;
    for (size_t index = 0; Comparison::Side& side : comparison.sides)
      stored.at("answers").at(index++).get_to(side.answers);
    stored.at("log_ratios").get_to(comparison.log_ratios);
    comparison.scored_tokens = stored.at("scored_tokens");
    notice("using the answers that an earlier attempt left unjudged");
    return true;
  }

  /// Stores the answers. Returns false if the cache cannot be written.
  [[nodiscard]] bool keep(const Comparison& comparison) const {
    const Json stored{{"answers", {comparison.sides[0].answers, comparison.sides[1].answers}},
                      {"log_ratios", comparison.log_ratios},
                      {"scored_tokens", comparison.scored_tokens}};
    try {
      const PartialEntry partial(path_);
      write_file(partial.path, bytes_in(Json::to_cbor(stored)));
      publish(partial.path, path_);
      return true;
    } catch (const RunError&) {
      return false;
    }
  }

  void forget() const {
    std::error_code ignored;
    fs::remove(path_, ignored);
  }

 private:
  fs::path path_;
};

/// Fills the comparison's scores as far as the judge gets. Returns why it failed, or an empty string.
std::string judge_pairs(JudgeList& judge, const ModelPair& models, int64_t samples, Comparison& comparison) {
  std::vector<AnswerGroup> groups;
  for (const Generation& own : comparison.sides[0].answers) {
    const size_t pair = groups.size();
    AnswerGroup& group = groups.emplace_back(AnswerGroup{&comparison.prompts[pair / samples], {}});
    group.add(own);
    group.add(comparison.sides[1].answers[pair]);
    for (size_t side = 0; const PromptedModel* model : models)
      group.contexts[side++].starts_in_reasoning =
          opens_reasoning(model->prompts[pair / samples], model->tokenizer);
  }
  // A judge's program is in a process group of its own, and must not outlive a Ctrl-C.
  defer_stop_signals();
  handle_stop_signals();
  std::string failure;
  try {
    judge.score(groups);
  } catch (const std::runtime_error& error) {
    failure = error.what();
  }
  for (AnswerGroup& group : groups) {
    comparison.scores.push_back(std::move(group.scores));
    comparison.declined += group.refusal.empty() ? 0 : 1;
  }
  comparison.has_relative_scores = judge.is_relative();
  return failure;
}

}  // namespace

void compare(const CompareRequest& request, std::ostream& out) {
  std::vector<PromptRow> prompts =
      distinct_prompts(request.read(std::array{request.models[1], request.models[0]}));
  if (request.judge) leave_out_trained(prompts, request.models);
  if (request.answers_file && fs::weakly_canonical(expand_home(*request.answers_file)) ==
                                  fs::weakly_canonical(expand_home(request.page)))
    throw InputError("--answers and the page are both {}; name two files", request.page);
  const OutputFile page(request.page, kComparisonSignature);
  std::optional<OutputFile> answers_file;
  if (request.answers_file) answers_file.emplace(*request.answers_file, kAnswersSignature);
  const PromptedModel a(request.models[0], request, prompts), b(request.models[1], request, prompts);
  for (const PromptedModel* prompted : {&a, &b}) {
    if (was_trained_with_tools(prompted->saved))
      warn(fmt::format(
          "{} was trained with tools, and answers without them here; `prefopt eval` takes --tools",
          prompted->name));
  }
  const ops::Backend backend = request.start_backend(a.saved, b.saved);
  const std::vector<JudgeConfig> stated_judge = parse_judges(request.judge);
  std::optional<JudgeList> judge;
  if (request.judge) judge = prepare_judges(stated_judge, request.hardware, JudgeUse::in_bulk, prompts);

  for (const PromptedModel* prompted : {&a, &b})
    static_cast<void>(SavedWeights(prompted->saved));  // fetches the weights
  Comparison comparison{prompts, {{{a.name}, {b.name}}}};
  comparison.method = describe_method(request, stated_judge);
  const UnjudgedAnswers unjudged({&a, &b}, request, backend);
  if (!unjudged.restore(comparison)) decode_both({&a, &b}, request, backend, comparison);
  const bool is_kept = judge && unjudged.keep(comparison);
  const std::string failure = judge ? judge_pairs(*judge, {&a, &b}, request.samples, comparison) : "";
  page.write_and_keep_earlier(comparison.page());
  if (answers_file) answers_file->write_and_keep_earlier(comparison.lines());
  const std::string kept =
      fmt::format("The answers are in {}{}", request.page,
                  is_kept ? ", and this command, with any judge, goes on from them" : "");
  if (stop_requested()) throw Stopped("stopped on request. " + kept);
  if (!failure.empty()) throw RunError("{}. {}", failure, kept);
  unjudged.forget();

  Json figures = comparison.summary();
  figures["page"] = request.page;
  out << (request.json ? dump_json(figures) + "\n"
                       : printable(fmt::format("{}wrote {}\n", comparison.describe(), request.page)));
}

}  // namespace prefopt
