#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace prefopt {

namespace fs = std::filesystem;

/// The permissions of a new file. `anyone` leaves them to the umask.
enum class Readers : uint8_t { anyone, owner };

/// An open file. A failure to read is an InputError and a failure to write a RunError; both name the path.
class File {
 public:
  enum class Mode : uint8_t { read, write, append };

  File(fs::path path, Mode mode, Readers readers = Readers::anyone);
  /// An anonymous in-memory file, open for writing and reading.
  static File in_memory();
  /// A nameless file in temporary_folder(), open for writing and reading.
  static File temporary();
  File(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;
  /// Whether path() still leads to this open file.
  [[nodiscard]] bool is_at_its_path() const;
  void read_at(int64_t offset, void* into, int64_t bytes) const;
  /// Reads up to `bytes` from the current position, which a pipe allows too. Returns 0 at the end.
  int64_t read_some(void* into, int64_t bytes);
  /// Maps the whole file read-only. The mapping outlives this object.
  [[nodiscard]] std::shared_ptr<const char> map() const;
  void write(std::string_view bytes);
  /// Overwrites bytes that have been written.
  void write_at(int64_t offset, std::string_view bytes);
  /// A path that opens this file again in this process, even if it has no name.
  [[nodiscard]] fs::path own_path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }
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

/// The folder for large temporary files: TMPDIR, or else /var/tmp, since /tmp is often in memory.
fs::path temporary_folder();

/// The raw bytes of a contiguous container, to write or to hash.
template <class Values>
std::string_view bytes_in(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(*values.data())};
}

/// Writes and syncs a file, not atomically. Use it inside a folder that is itself renamed into place.
void write_file(const fs::path& path, std::string_view bytes, Readers readers = Readers::anyone);
/// Renames a finished file or folder into place, durably.
void publish(const fs::path& finished, const fs::path& path);
/// Writes a temporary file, syncs it and renames it, so that `path` is whole or absent.
void write_file_atomically(const fs::path& path, std::string_view bytes, Readers readers = Readers::anyone);
void write_file_atomically(const fs::path& path, const std::function<void(File&)>& fill, Readers readers);
/// Lets `fill` write the folder `partial`, then renames it to `folder`. On failure, removes `partial`.
void write_folder_atomically(const fs::path& partial, const fs::path& folder,
                             const std::function<void()>& fill);

/// The absolute path for a new output folder. Refuses a path that exists, unless it is an empty folder.
fs::path claim_new_folder(const std::string& name);
/// The reason why `folder` cannot be created or written to; empty if it can.
std::string why_unwritable(const fs::path& folder);

/// A temporary name beside `path`, unique to this process.
fs::path partial_path(const fs::path& path);
/// Removes the files and folders that killed processes left at their partial_path() of `path`.
void remove_partials(const fs::path& path);

/// Expands `~` and `~/...`, since no shell sees the paths in a config.
fs::path expand_home(const std::string& path);
/// Whether `path` is a FIFO or a socket, which can be read only once.
bool is_pipe(const fs::path& path);
/// Whether an untrusted file name stays within the folder that it is joined to.
bool stays_inside(std::string_view relative_name);

}  // namespace prefopt
