#include "train/run_folder.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/hash.h"
#include "base/progress.h"
#include "config/config_file.h"

namespace prefopt {
namespace {

constexpr const char* kLock = ".lock";
constexpr const char* kConfig = "config.yaml";
constexpr const char* kSummary = "summary.json";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kModel = "model";
constexpr const char* kAdapter = "adapter";
constexpr const char* kPartialModel = "model.partial";
/// All that is ever removed. The summary goes first, so that a half-cleared folder is never taken for
/// finished.
constexpr std::array kResults{kSummary, kMetrics, kModel, kAdapter, kPartialModel};

bool is_within(const fs::path& path, const fs::path& folder) {
  const fs::path inner = fs::weakly_canonical(fs::absolute(path));
  const fs::path outer = fs::weakly_canonical(fs::absolute(folder));
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

int64_t bytes_under(const fs::path& folder) {
  int64_t bytes = 0;
  if (!fs::is_directory(fs::symlink_status(folder))) return bytes;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (fs::is_regular_file(entry.symlink_status())) bytes += static_cast<int64_t>(entry.file_size());
  }
  return bytes;
}

}  // namespace

RunFolder::RunFolder(const Config& config) : config_(config), path_(expand_home(config.output.dir)) {
  try {
    owned_ = fs::exists(path_ / kLock);
    state_ = examine();
    if (is_finished()) return;
    check_writable();
    refuse_inputs_inside();
    if (owned_) lock();
  } catch (const fs::filesystem_error& error) {
    unwritable(error.code().message());
  }
}

RunFolder::State RunFolder::examine() const {
  // A copy of a run's config does not make a folder a run's.
  if (!owned_ || !is_resolved_config(path_ / kConfig)) {
    for (const char* name : {kConfig, kSummary, kMetrics, kModel, kAdapter, kPartialModel}) {
      if (!fs::exists(fs::symlink_status(path_ / name))) continue;
      throw InputError(
          "output.dir: {} is not from a prefopt run, and is never replaced; choose another folder",
          (path_ / name).string());
    }
    return State::empty;
  }
  if (config_.output.overwrite) return State::replaced;
  constexpr std::string_view kAdvice =
      "choose another output.dir, or set output.overwrite=true to replace it";
  std::vector<std::string> differences;
  try {
    differences = result_differences(load_config(path_ / kConfig), config_);
  } catch (const InputError& error) {
    throw InputError("{} holds a run whose config cannot be read ({}); {}", path_.string(), error.what(),
                     kAdvice);
  }
  if (!differences.empty()) {
    throw InputError("{} holds a run with other settings: {}; {}", path_.string(),
                     fmt::join(differences, ", "), kAdvice);
  }
  if (!fs::exists(path_ / kSummary)) return State::unfinished;
  if (member(read_json_object(path_ / kSummary), "config_sha256") != sha256_of_file(path_ / kConfig)) {
    throw InputError("{} holds a finished run whose {} was edited afterwards; {}", path_.string(), kConfig,
                     kAdvice);
  }
  return State::finished;
}

void RunFolder::refuse_inputs_inside() const {
  const ModelConfig& model = config_.model;
  std::vector<std::string> inputs{model.path};
  for (const auto& name : {model.tokenizer, model.chat_template, model.adapter, model.reference})
    inputs.push_back(name.value_or(model.path));
  for (const auto* sources : {&config_.data.train, &config_.data.eval}) {
    for (const Source& source : *sources) inputs.push_back(source.path);
  }
  for (const std::string& input : inputs) {
    const fs::path path = expand_home(input);
    std::error_code unreadable;
    if (!fs::exists(path, unreadable)) continue;
    if (std::ranges::any_of(kResults, [&](const char* name) { return is_within(path, path_ / name); })) {
      throw InputError("this run reads {}, which writing to {} would delete; choose another output.dir",
                       input, path_.string());
    }
  }
}

void RunFolder::check_writable() const {
  fs::path nearest = fs::absolute(path_);
  while (!fs::exists(nearest)) nearest = nearest.parent_path();
  if (!fs::is_directory(nearest)) unwritable(nearest.string() + " is a file");
  if (::access(nearest.c_str(), W_OK | X_OK) != 0) unwritable(std::generic_category().message(errno));
}

void RunFolder::check_space(int64_t bytes_needed) const {
  const auto available = static_cast<int64_t>(fs::space(path_).available) + bytes_under(path_ / kModel) +
                         bytes_under(path_ / kAdapter) + bytes_under(partial_result_path());
  if (available < bytes_needed) {
    unwritable(fmt::format("the model takes {}, and {} is free", format_bytes(bytes_needed),
                           format_bytes(available)));
  }
}

void RunFolder::lock() {
  if (lock_) return;
  try {
    lock_.emplace(path_ / kLock, File::Mode::append);
  } catch (const RunError& error) {
    unwritable(error.what());
  }
  if (!lock_->try_lock())
    throw InputError("another run is writing to {}; wait for it, or choose another output.dir",
                     path_.string());
}

void RunFolder::unwritable(std::string_view cause) const {
  throw InputError("output.dir: cannot write to {} ({}); choose another folder", path_.string(), cause);
}

void RunFolder::claim(int64_t bytes_needed) {
  try {
    fs::create_directories(path_);
    owned_ = fs::exists(path_ / kLock);
    lock();
    state_ = examine();  // Another run may have come and gone while this one was loading.
    if (is_finished()) throw InputError("another process has just finished this run in {}", path_.string());
    check_space(bytes_needed);
    if (state_ == State::unfinished)
      notice(fmt::format("{} holds an unfinished attempt; starting it again", path_.string()));
    for (const char* name : kResults) fs::remove_all(path_ / name);
    write_file_atomically(path_ / kConfig, resolved_yaml(config_));
  } catch (const fs::filesystem_error& error) {
    unwritable(error.code().message());
  } catch (const RunError& error) {
    unwritable(error.what());
  }
}

void RunFolder::finish(Json summary) const {
  summary["config_sha256"] = sha256_of_file(path_ / kConfig);
  write_file_atomically(path_ / kSummary, dump_json(summary, 2) + "\n");
}

fs::path RunFolder::metrics_path() const { return path_ / kMetrics; }
fs::path RunFolder::result_path() const { return path_ / (config_.trains_adapter() ? kAdapter : kModel); }
fs::path RunFolder::partial_result_path() const { return path_ / kPartialModel; }

}  // namespace prefopt
