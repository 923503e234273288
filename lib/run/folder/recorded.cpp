#include "run/folder/recorded.h"

#include "config/options/config_file.h"
#include "config/options/migration.h"
#include "report/run_files.h"
#include "run/checkpoint/directory.h"
#include "saved/manifest.h"

namespace prefopt {

void keep_recorded_settings(Config& config) {
  const fs::path folder = expand_home(config.output.dir);
  try {
    if (config.output.overwrite || !is_run_folder(folder)) return;
    const Config recorded = load_config(folder / run_files::kConfig);
    if (format_of_config(folder / run_files::kConfig) == 1) keep_old_defaults(config, recorded);
    // This length was chosen from the free memory, which may differ now.
    if (config.privacy.is_enabled() && recorded.privacy.is_enabled() &&
        config.data.max_length == DataConfig::kAutoLength)
      config.data.max_length = recorded.data.max_length;
  } catch (const std::runtime_error&) {
    return;  // RunFolder says what is wrong with the folder.
  }
}

Json recorded_inputs(const fs::path& run) {
  if (const fs::path summary = run / run_files::kSummary; fs::exists(summary)) {
    if (Json inputs = member(read_json_object(summary), "inputs"); inputs.is_object()) return inputs;
  }
  const CheckpointDirectory checkpoints(run / run_files::kCheckpoints);
  for (const int64_t step : checkpoints.steps()) {
    try {
      // Format 1 has fingerprints of the weights in place of their digests.
      if (const Manifest manifest = Manifest::read(checkpoints.path(step)); manifest.format > 1)
        return manifest.inputs;
    } catch (const InputError&) {
      continue;
    }
  }
  return Json::object();
}

std::string first_changed(const Json& recorded, const Json& digests) {
  for (const auto& [what, digest] : recorded.items()) {
    if (digests.contains(what) && digests[what] != digest) return what;
  }
  return "";
}

}  // namespace prefopt
