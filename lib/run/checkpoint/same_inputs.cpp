#include "run/checkpoint/same_inputs.h"

#include "base/hash.h"
#include "base/progress.h"
#include "base/shell.h"
#include "report/run_files.h"
#include "run/recorded.h"

namespace prefopt {
namespace {

constexpr const char* kOfWeights = "the model's weights";
constexpr const char* kOfTokens = "the data, as tokens";
constexpr const char* kOfAdapter = "model.adapter";
constexpr const char* kOfReference = "model.reference";

Json describe_tokens(const Dataset& data) {
  // Of private rows, only the count of units may be stored.
  Json facts{{kOfTokens, data.hides_train ? fmt::format("{} units", data.units) : data.digest()}};
  if (data.hides_train && data.eval_reading) {
    for (const Reading::Part& part : data.eval_reading->parts)
      facts["data.eval"].push_back(part.token_digest);
  }
  return facts;
}

/// The weights' fingerprints, which format 1 has in place of their digests.
Json describe_fingerprints(const Inputs& inputs, const InputWeights& files) {
  Json facts{
      {kOfWeights, files.model ? files.model->fingerprint(inputs.model.spec.layout()) : files.random_name}};
  if (files.adapter && inputs.adapter)
    facts[kOfAdapter] = files.adapter->fingerprint(inputs.adapter->layout_by_module());
  if (files.reference && inputs.reference)
    facts[kOfReference] = files.reference->fingerprint(inputs.reference->spec.layout());
  return facts;
}

void refuse_difference(const Checkpoint& checkpoint, const Json& facts) {
  const std::string difference = first_changed(checkpoint.manifest.inputs, facts);
  if (difference.empty()) return;
  throw InputError(
      "{} was written with other contents of {}; put back what the run began with, or set "
      "output.overwrite=true to start the run again. To train on from its weights, run `prefopt export {} "
      "NEW`, and start a new run from NEW",
      checkpoint.path.string(), difference, shell_word(checkpoint.path.string()));
}

}  // namespace

Json describe_inputs(const Inputs& inputs) {
  Json facts = describe_tokens(inputs.data);
  // LargeJson sorts the keys, so their order does not change the digest.
  facts["the model's config.json"] = digest_of(LargeJson::parse(dump_json(inputs.model.config)).dump());
  return facts;
}

Json describe_starting_weights(const Inputs& inputs, const InputWeights& files) {
  Json facts{{kOfWeights, files.base_digest(inputs.model.spec)}};
  if (files.adapter && inputs.adapter)
    facts[kOfAdapter] = files.adapter->digest(inputs.adapter->layout_by_module());
  return facts;
}

Json describe_reference_weights(const Inputs& inputs, const InputWeights& files) {
  Json facts = Json::object();
  if (files.reference && inputs.reference)
    facts[kOfReference] = files.reference->digest(inputs.reference->spec.layout());
  return facts;
}

void require_same_result(const fs::path& run, const Config& config, const Inputs& inputs,
                         const InputWeights& files) {
  Json digests = describe_inputs(inputs);
  digests.update(describe_starting_weights(inputs, files));
  digests.update(describe_reference_weights(inputs, files));
  const Json recorded = recorded_inputs(run);
  std::string changed = first_changed(recorded, digests);
  // Of private rows no digest may be kept, so only their files' times can tell.
  for (const Source& source :
       recorded.empty() || inputs.data.hides_train ? config.data.train : std::vector<Source>()) {
    std::error_code absent;
    if (fs::last_write_time(expand_home(source.path), absent) >
            fs::last_write_time(run / run_files::kSummary) &&
        !is_pipe(expand_home(source.path)))
      changed = source.path;
  }
  if (changed.empty()) return;
  throw InputError(
      "{} holds a finished run, and this has changed since: {}; choose another output.dir, or set "
      "output.overwrite=true to replace it",
      run.string(), changed);
}

void require_same_weights(const Checkpoint& checkpoint, const Json& described) {
  if (checkpoint.manifest.format > 1) refuse_difference(checkpoint, described);
}

InputMatch require_same_inputs(const Checkpoint& checkpoint, Json described, const Config& config,
                               const Inputs& inputs, const InputWeights& files) {
  const bool is_format_1 = checkpoint.manifest.format == 1;
  if (is_format_1) described.update(describe_fingerprints(inputs, files));
  const std::string difference = first_changed(checkpoint.manifest.inputs, described);
  // Earlier rules evaluated the rows that are left out now, so the reference's scores are of other rows.
  const bool held_out_more =
      !inputs.data.leaked.empty() && member(checkpoint.manifest.inputs, kRowRules) != kCurrentRowRules;
  if (difference.empty()) return held_out_more ? InputMatch::but_for_tokens : InputMatch::whole;
  const Json tokens = describe_tokens(inputs.data);
  // Rows that the run's own release misread have tokens that are not made any more, so they cannot be
  // compared.
  const bool is_read_anew = !checkpoint.manifest.inputs.contains(kRowRules) && inputs.data.is_read_anew();
  if (is_read_anew && !inputs.data.hides_train) described.erase(kOfTokens);
  if (is_read_anew) described.erase("data.eval");
  if (is_format_1 && !is_read_anew && tokens.contains(difference))
    described.update(describe_tokens(inputs.data_of_format_1(config)));
  refuse_difference(checkpoint, described);
  warn(fmt::format(
      "the prefopt that began this run {}; the steps after {} have {}, and any reference is scored again",
      is_read_anew ? "read some of its rows otherwise, so it cannot be checked that the files are unchanged"
                   : "left out some of the tokenizer's added tokens or templates",
      checkpoint.manifest.state.step,
      is_read_anew ? "the rows as `prefopt inspect` shows them" : "the tokens that transformers gives"));
  return InputMatch::but_for_tokens;
}

}  // namespace prefopt
