#include "saved/shard_folder.h"

#include <algorithm>
#include <set>

#include "base/console/progress.h"
#include "base/quantities.h"
#include "data/text/tokenizer.h"
#include "formats/consolidation.h"
#include "model/adapter/peft_config.h"
#include "model/families/spec.h"
#include "model/weights/stored_form.h"
#include "report/run_files.h"

namespace prefopt {
namespace {

template <class Work>
decltype(auto) unless_damaged(Work work) {
  try {
    return work();
  } catch (const NewerFormatError&) {
    throw;
  } catch (const InputError& error) {
    throw InputError("the checkpoint is damaged ({}); name an earlier one", error.what());
  }
}

/// Whether a folder has the reference's scores, which mark a checkpoint even if its manifest is lost.
bool holds_reference_scores(const fs::path& folder) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(folder / "reference", absent), [](const fs::path& path) {
    return path.filename().string().starts_with("scores-") && path.extension() == ".safetensors";
  });
}

std::optional<Manifest> read_manifest(const fs::path& folder) {
  if (is_run_folder(folder))
    throw InputError("{} is a run's folder; name one of the steps in its checkpoints/", folder.string());
  if (!has_manifest(folder) && !holds_reference_scores(folder)) return std::nullopt;
  Manifest manifest = unless_damaged([&] { return Manifest::read(folder); });
  if (manifest.shapes.empty())
    throw InputError("{} is from before the first step, and holds no weights; let the run go on",
                     folder.string());
  return manifest;
}

Shapes implied_shapes(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  if (!fs::exists(path)) return {};
  const Json config = read_json_object(path);
  Shapes shapes;
  try {
    const Layout layout = in_json_file(path, [&] { return parse_model_spec(config).layout(); });
    // Another trainer's shards may have a parameter in any of its forms.
    for (const Parameter& parameter : layout.parameters()) {
      if (has_one_form(layout.naming(), parameter)) shapes[parameter.name] = parameter.shape;
    }
  } catch (const InputError& error) {
    warn(fmt::format("the shapes are not checked against {}", error.what()));
    return {};
  }
  if (shapes.contains(kEmbedding)) shapes.emplace(kHead, shapes.at(kEmbedding));
  return shapes;
}

/// Whether the shards may lack a tensor: a tied model needs only one of its embedding and its head.
bool may_be_absent(const std::string& name, const Shards& shards, const fs::path& folder) {
  if (name != kHead && name != kEmbedding) return false;
  return (shards.find(kHead) != nullptr || shards.find(kEmbedding) != nullptr) &&
         parse_model_spec(read_json_object(folder / "config.json")).tied;
}

bool travels_with_weights(const fs::path& path) {
  const std::string name = path.filename();
  const std::set<fs::path> endings{".json", ".jinja", ".model", ".txt"};
  return fs::is_regular_file(path) && endings.contains(path.extension()) && name != kManifest &&
         !name.starts_with('.') && !name.ends_with(kIndexEnding);
}

}  // namespace

ShardFolder::ShardFolder(const fs::path& folder)
    : manifest_(read_manifest(folder)),
      known_(manifest_ ? manifest_->shapes : implied_shapes(folder)),
      shards_(folder, known_) {
  const auto is_stored = [&](const auto& entry) { return shards_.find(entry.first) != nullptr; };
  if (!manifest_ && std::ranges::none_of(known_, is_stored)) {
    warn(
        "no manifest or config.json gives these tensors' shapes, so one whose last shard is missing would "
        "come out smaller");
    return;
  }
  for (const auto& entry : known_) {
    if (is_stored(entry) || may_be_absent(entry.first, shards_, folder)) continue;
    throw InputError("{}: no shard holds {}, which its {} implies; a file is missing, so copy them all again",
                     folder.string(), entry.first, manifest_ ? kManifest : "config.json");
  }
  if (!manifest_) return;
  const Waiting waiting("checking the checkpoint");
  for (const auto& entry : manifest_->files) {
    if (!fs::path(entry.first).has_parent_path())
      unless_damaged([&] { manifest_->verify(folder, entry.first); });
  }
}

std::string consolidate(const std::string& shards, const std::string& out, int64_t most_file_bytes) {
  const fs::path folder = expand_home(shards);
  const fs::path target = claim_new_folder(out);
  if (std::error_code ignored; !fs::is_directory(folder, ignored))
    throw InputError("{} is not a folder; name the one that holds the shards", shards);
  const Waiting waiting("consolidating");
  const ShardFolder source(folder);
  const fs::path partial = partial_path(target);
  write_folder_atomically(partial, target, [&] {
    const Weights kind = fs::exists(folder / kAdapterConfig) ? Weights::adapter : Weights::model;
    write_consolidated(source.shards(), partial, {kind, most_file_bytes, true});
    for (const char* inner : {"", kAdditionalTemplates}) {
      std::error_code absent;
      for (const fs::path& path : fs::directory_iterator(folder / inner, absent)) {
        if (!travels_with_weights(path)) continue;
        fs::create_directories(partial / inner);
        fs::copy_file(path, partial / inner / path.filename());
        File(partial / inner / path.filename(), File::Mode::read).sync();
      }
    }
  });
  const std::vector<TensorInfo> tensors = source.shards().tensors();
  int64_t bytes = 0;
  for (const TensorInfo& tensor : tensors) bytes += tensor.bytes();
  return fmt::format("wrote {} ({}) from {} to {}\n", counted(std::ssize(tensors), "tensor"),
                     format_bytes(bytes), counted(source.shards().file_count(), "file"), out);
}

}  // namespace prefopt
