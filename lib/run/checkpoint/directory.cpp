#include "run/checkpoint/directory.h"

#include <algorithm>
#include <charconv>

#include "base/console/progress.h"
#include "saved/manifest.h"

namespace prefopt {
namespace {

constexpr std::string_view kPartial = ".partial";
constexpr std::string_view kDamaged = ".damaged";

std::string name_of(int64_t step, std::string_view ending = "") {
  return fmt::format("step-{:06}{}", step, ending);
}

std::vector<int64_t> steps_with_ending(const fs::path& folder, std::string_view ending) {
  std::vector<int64_t> steps;
  if (!fs::is_directory(folder)) return steps;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.filename();
    int64_t step = 0;
    std::from_chars(name.data() + name.find('-') + 1, name.data() + name.size(), step);
    if (name == name_of(step, ending)) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

/// Removes a folder. A failure is only a warning: NFS keeps open files, and the next commit tries again.
void discard(const fs::path& folder) {
  std::error_code error;
  fs::remove_all(folder, error);
  if (error) warn(fmt::format("cannot remove {} yet: {}", folder.string(), error.message()));
}

/// Replaces a checkpoint with a newer one of the same step. A rename cannot replace a folder, so the new
/// files move in under their own names, and renaming the manifest makes the switch.
void move_into(const fs::path& partial, const fs::path& existing) {
  const Manifest older = Manifest::read(existing);
  const Manifest newer = Manifest::read(partial);
  for (const auto& entry : newer.files) publish(partial / entry.first, existing / entry.first);
  publish(partial / kManifest, existing / kManifest);
  for (const auto& entry : older.files) {
    if (!newer.files.contains(entry.first)) fs::remove(existing / entry.first);
  }
}

}  // namespace

std::vector<int64_t> CheckpointDirectory::steps() const { return steps_with_ending(folder_, ""); }
fs::path CheckpointDirectory::path(int64_t step) const { return folder_ / name_of(step); }
fs::path CheckpointDirectory::partial_path(int64_t step) const { return folder_ / name_of(step, kPartial); }

void CheckpointDirectory::commit(int64_t step, int64_t keep) const {
  // Only step 0 is saved twice, as the reference's scores grow.
  if (fs::exists(path(step))) {
    move_into(partial_path(step), path(step));
  } else {
    publish(partial_path(step), path(step));
  }
  File(fs::absolute(folder_).parent_path(), File::Mode::read).sync();
  remove_with_ending(kPartial);
  remove_with_ending(kDamaged);
  for (const int64_t each : steps()) {
    if (keep-- <= 0) remove(each);
  }
}

void CheckpointDirectory::rewind_to(int64_t step) const {
  remove_with_ending(kPartial);
  for (const int64_t newer : steps()) {
    if (newer <= step) break;
    fs::remove_all(folder_ / name_of(newer, kDamaged));
    publish(path(newer), folder_ / name_of(newer, kDamaged));
  }
}

void CheckpointDirectory::clear() const {
  remove_with_ending(kPartial);
  remove_with_ending(kDamaged);
  for (const int64_t step : steps()) remove(step);
  // Another teacher's states must never outlive the checkpoints that vouch for them.
  fs::remove_all(teacher_path());
}

void CheckpointDirectory::remove_teacher() const { discard(teacher_path()); }

void CheckpointDirectory::remove(int64_t step) const {
  publish(path(step), partial_path(step));  // A kill must not leave half a checkpoint under its name.
  discard(partial_path(step));
}

void CheckpointDirectory::remove_with_ending(std::string_view ending) const {
  for (const int64_t step : steps_with_ending(folder_, ending)) discard(folder_ / name_of(step, ending));
}

}  // namespace prefopt
