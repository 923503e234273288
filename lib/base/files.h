#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace prefopt {

namespace fs = std::filesystem;

/// An open file. A failure to read is an InputError and a failure to write a RunError; both name the path.
class File {
 public:
  enum class Mode : uint8_t { read, write, append };

  File(fs::path path, Mode mode);
  /// A file with no name, in memory, to write and read.
  static File in_memory();
  File(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;
  /// Whether its path still leads to this very file.
  [[nodiscard]] bool is_at_its_path() const;
  void read_at(int64_t offset, void* into, int64_t bytes) const;
  /// Reads up to `bytes` from the current position, which a pipe allows too. Returns 0 at the end.
  int64_t read_some(void* into, int64_t bytes);
  /// The whole file, read-only. The mapping outlives this object.
  [[nodiscard]] std::shared_ptr<const char> map() const;
  void write(std::string_view bytes);
  void clear();
  void sync();
  /// Takes the advisory lock, held until the file is closed. False if another process has it.
  [[nodiscard]] bool try_lock();

 private:
  explicit File(int descriptor) : path_("memory"), descriptor_(descriptor) {}

  fs::path path_;
  int descriptor_;
  int64_t unflushed_ = 0;
};

/// Values as they lie in memory, to write or to hash.
template <class Values>
std::string_view bytes_in(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(*values.data())};
}

/// Writes, then syncs. For files inside a folder that is itself renamed into place.
void write_file(const fs::path& path, std::string_view bytes);
/// Renames a finished file or folder into place, durably.
void publish(const fs::path& finished, const fs::path& path);
/// Writes beside, syncs and renames, so that `path` is whole or absent.
void write_file_atomically(const fs::path& path, std::string_view bytes);
/// The same for a folder, which `fill` is to make at `partial`. If that fails, it is removed.
void write_folder_atomically(const fs::path& partial, const fs::path& folder,
                             const std::function<void()>& fill);

/// The whole path of a folder that does not exist yet or is empty, so that a rename may make it. Refuses any
/// other.
fs::path claim_new_folder(const std::string& name);
/// Why that folder could not be made or written to; empty if it could.
std::string why_unwritable(const fs::path& folder);

/// Beside `path`, and this process's own.
fs::path partial_path(const fs::path& path);
/// Removes the files that killed processes left at their partial_path() of `path`.
void remove_partials(const fs::path& path);

/// `~` and `~/...` as a shell would expand them; no shell sees the paths in a config.
fs::path expand_home(const std::string& path);
/// Whether it can be read only once.
bool is_pipe(const fs::path& path);
/// Whether a stranger's file name stays within the folder that it is joined to.
bool stays_inside(std::string_view relative_name);

}  // namespace prefopt
