#include "run/checkpoint/same_inputs.h"

#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/text/shell.h"
#include "report/run_files.h"
#include "run/folder/recorded.h"

namespace prefopt {
namespace {

constexpr const char* kWeightsKey = "the model's weights";
constexpr const char* kTokensKey = "the data, as tokens";
constexpr const char* kLeftOutKey = "the held-out rows that are trained on";
constexpr const char* kAdapterKey = "model.adapter";
constexpr const char* kColumnsKey = "the columns that the judge reads";
constexpr const char* kReferenceKey = "model.reference";

Json describe_tokens(const Dataset& data) {
  // For private rows, only the count of units may be stored.
  Json facts{{kTokensKey, data.hides_data ? fmt::format("{} units", data.units) : data.digest()}};
  Digest columns;
  for (const auto* side : {&data.prompts, &data.eval_prompts}) {
    for (const OnlinePrompt& prompt : *side) columns.add_field(dump_json(prompt.stated.columns));
  }
  if (!data.prompts.empty()) facts[kColumnsKey] = columns.hex();
  if (!data.leaked.empty()) facts[kLeftOutKey] = data.leaked.size();
  if (data.hides_data && data.eval_report) {
    for (const SplitReport::Part& part : data.eval_report->parts)
      facts["data.eval"].push_back(part.token_digest);
  }
  return facts;
}

/// The weights' fingerprints, which format 1 has in place of their digests.
Json describe_fingerprints(const Inputs& inputs, const InputWeights& files) {
  Json facts{
      {kWeightsKey, files.model ? files.model->fingerprint(inputs.model.spec.layout()) : files.random_name}};
  if (files.adapter && inputs.adapter)
    facts[kAdapterKey] = files.adapter->fingerprint(inputs.adapter->layout_by_module());
  if (files.reference && inputs.reference)
    facts[kReferenceKey] = files.reference->fingerprint(inputs.reference->spec.layout());
  return facts;
}

void refuse_difference(const Checkpoint& checkpoint, const Json& facts) {
  const std::string difference = first_changed(checkpoint.manifest.inputs, facts);
  if (difference.empty()) return;
  throw InputError(
      "{} was written with other contents of {}; put back what the run began with, or set "
      "output.overwrite=true to start the run again{}",
      checkpoint.path.string(), difference,
      checkpoint.manifest.state.step > 0 ? ". " + advise_on_training_on(checkpoint) : "");
}

}  // namespace

Json describe_inputs(const Inputs& inputs) {
  Json facts = describe_tokens(inputs.data);
  if (const Tokens& system = inputs.teacher_prompt.start(); !system.empty())
    facts["model.teacher_system"] = digest_of(bytes_in(system));
  // LargeJson sorts the keys, so their order does not change the digest.
  const auto digest = [](const ModelFolder& model) {
    return digest_of(LargeJson::parse(dump_json(model.config)).dump());
  };
  facts["the model's config.json"] = digest(inputs.model);
  if (inputs.reference && inputs.reference_key == std::string_view("model.teacher"))
    facts["the teacher's config.json"] = digest(*inputs.reference);
  return facts;
}

Json describe_starting_weights(const Inputs& inputs, const InputWeights& files) {
  Json facts{{kWeightsKey, files.base_digest(inputs.model.spec)}};
  if (files.adapter && inputs.adapter)
    facts[kAdapterKey] = files.adapter->digest(inputs.adapter->layout_by_module());
  return facts;
}

Json describe_reference_weights(const Inputs& inputs, const InputWeights& files) {
  Json facts = Json::object();
  if (files.reference && inputs.reference)
    facts[inputs.reference_key] = files.reference->digest(inputs.reference->spec.layout());
  return facts;
}

void require_same_result(const fs::path& run, const Config& config, const Inputs& inputs,
                         const InputWeights& files) {
  Json digests = describe_inputs(inputs);
  digests.update(describe_starting_weights(inputs, files));
  digests.update(describe_reference_weights(inputs, files));
  const Json recorded = recorded_inputs(run);
  std::string changed = first_changed(recorded, digests);
  // No digest of private rows may be stored, so their files' modification times are compared instead.
  for (const Source& source :
       recorded.empty() || inputs.data.hides_data ? config.data.train : std::vector<Source>()) {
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

std::string advise_on_training_on(const Checkpoint& checkpoint) {
  return fmt::format(
      "To train on from its weights instead, run `prefopt export {} NEW`, and start a new run from NEW",
      shell_quote(checkpoint.path.string()));
}

void require_same_inputs(const Checkpoint& checkpoint, Json described, const Inputs& inputs,
                         const InputWeights& files) {
  if (checkpoint.manifest.format == 1) described.update(describe_fingerprints(inputs, files));
  // A row that made the judge fail must be mendable, or the run would be lost.
  const Json columns{{kColumnsKey, member(described, kColumnsKey)}};
  described.erase(kColumnsKey);
  refuse_difference(checkpoint, described);
  if (!first_changed(checkpoint.manifest.inputs, columns).empty())
    warn(fmt::format(
        "{} have changed since step {}, so the earlier rewards may not compare with the later ones",
        kColumnsKey, checkpoint.manifest.state.step));
}

bool has_same_held_out_rows(const Checkpoint& checkpoint, const Json& described) {
  return member(checkpoint.manifest.inputs, kLeftOutKey) == member(described, kLeftOutKey);
}

}  // namespace prefopt
