#include "base/os/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/os/machine.h"

namespace prefopt {
namespace {

std::string errno_text() { return std::generic_category().message(errno); }

[[noreturn]] void cannot_read(const fs::path& path) {
  const char* advice = errno == ENOENT ? "; check the path, which is relative to the working directory" : "";
  if (errno == EISDIR) throw InputError("{}: is a folder; name a file", path.string());
  throw InputError("{}: cannot read: {}{}", path.string(), errno_text(), advice);
}

[[noreturn]] void cannot_write(const fs::path& path) {
  throw RunError("{}: cannot write: {}", path.string(), errno_text());
}

template <class Call>
ssize_t retry_on_eintr(Call call) {
  ssize_t result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

int open_flags(File::Mode mode) {
  if (mode == File::Mode::read) return O_RDONLY | O_CLOEXEC;
  return O_WRONLY | O_CREAT | O_CLOEXEC | (mode == File::Mode::write ? O_TRUNC : O_APPEND);
}

}  // namespace

File::File(fs::path path, Mode mode, Readers readers)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), open_flags(mode), readers == Readers::owner ? 0600 : 0666)) {
  if (descriptor_ >= 0) return;
  if (mode == Mode::read) cannot_read(path_);
  cannot_write(path_);
}

File File::in_memory() {
  File file(::memfd_create("prefopt", MFD_CLOEXEC));
  if (file.descriptor_ < 0) cannot_write(file.path_);
  return file;
}

fs::path temporary_folder() { return environment("TMPDIR").value_or("/var/tmp"); }

File File::temporary() {
  std::string name = temporary_folder() / "prefopt-XXXXXX";
  File file(::mkostemp(name.data(), O_CLOEXEC));
  file.path_ = name;
  if (file.descriptor_ < 0)
    throw InputError("cannot make a temporary file in {} ({}); set TMPDIR to another folder",
                     temporary_folder().string(), errno_text());
  ::unlink(name.c_str());
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) cannot_read(path_);
  return status.st_size;
}

bool File::is_at_its_path() const {
  struct stat opened{};
  struct stat named{};
  return ::fstat(descriptor_, &opened) == 0 && ::stat(path_.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

void File::read_at(int64_t offset, void* into, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = retry_on_eintr(
        [&] { return ::pread(descriptor_, static_cast<char*>(into) + done, bytes - done, offset + done); });
    if (count < 0) cannot_read(path_);
    if (count == 0) throw InputError("{}: the file ends early, at byte {}", path_.string(), offset + done);
    done += count;
  }
}

int64_t File::read_some(void* into, int64_t bytes) {
  const ssize_t count = retry_on_eintr([&] { return ::read(descriptor_, into, bytes); });
  if (count < 0) cannot_read(path_);
  return count;
}

std::shared_ptr<const char> File::map() const {
  const int64_t bytes = size();
  void* memory = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (memory == MAP_FAILED) cannot_read(path_);
  return {static_cast<const char*>(memory), [=](const char*) { ::munmap(memory, bytes); }};
}

void File::write_at(int64_t offset, std::string_view bytes) {
  if (retry_on_eintr([&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), offset); }) !=
      std::ssize(bytes))
    cannot_write(path_);
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = retry_on_eintr([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (count < 0) cannot_write(path_);
    bytes.remove_prefix(count);
    unflushed_ += count;
  }
  // Start writing a large file to disk early, which leaves little for sync() to wait for.
  constexpr int64_t kFlushBytes = int64_t{16} << 20;
  if (unflushed_ < kFlushBytes) return;
  ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
  unflushed_ = 0;
}

void File::clear() {
  if (::ftruncate(descriptor_, 0) != 0) cannot_write(path_);
}

void File::sync() {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) cannot_write(path_);
}

bool File::try_lock() {
  // A file system without locks (Lustre mounted with noflock) fails in other ways; it must still be usable.
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void write_file(const fs::path& path, std::string_view bytes, Readers readers) {
  File file(path, File::Mode::write, readers);
  file.write(bytes);
  file.sync();
}

void publish(const fs::path& finished, const fs::path& path) {
  if (::rename(finished.c_str(), path.c_str()) != 0) cannot_write(path);
  File(fs::absolute(path).parent_path(), File::Mode::read).sync();
}

void write_file_atomically(const fs::path& path, std::string_view bytes, Readers readers) {
  write_file_atomically(path, [&](File& file) { file.write(bytes); }, readers);
}

void write_file_atomically(const fs::path& path, const std::function<void(File&)>& fill, Readers readers) {
  const fs::path partial_file = partial_path(path);
  try {
    File file(partial_file, File::Mode::write, readers);
    fill(file);
    file.sync();
    publish(partial_file, path);
  } catch (const std::exception&) {
    ::unlink(partial_file.c_str());
    throw;
  }
}

void write_folder_atomically(const fs::path& partial, const fs::path& folder,
                             const std::function<void()>& fill) {
  try {
    fs::create_directories(partial);
    fill();
    File(partial, File::Mode::read).sync();
    publish(partial, folder);
  } catch (const std::runtime_error&) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw;
  }
}

std::string why_unwritable(const fs::path& folder) {
  fs::path nearest = fs::absolute(folder);
  while (!fs::exists(nearest)) nearest = nearest.parent_path();
  if (!fs::is_directory(nearest)) return nearest.string() + " is a file";
  return ::access(nearest.c_str(), W_OK | X_OK) != 0 ? errno_text() : "";
}

fs::path claim_new_folder(const std::string& name) {
  try {
    fs::path path = fs::weakly_canonical(fs::absolute(expand_home(name)));
    if (!path.has_filename()) path = path.parent_path();
    if (fs::exists(path) && !(fs::is_directory(path) && fs::is_empty(path)))
      throw InputError("{} already exists, and is never replaced; name a new folder", name);
    if (!why_unwritable(path.parent_path()).empty())
      throw InputError("cannot write to {}; name another folder", name);
    if (fs::is_directory(path.parent_path())) remove_partials(path);
    return path;
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot write to {} ({}); name another folder", name, error.code().message());
  }
}

fs::path partial_path(const fs::path& path) {
  return fmt::format("{}.{}.partial", path.string(), ::getpid());
}

void remove_partials(const fs::path& path) {
  for (const fs::path& other : fs::directory_iterator(fs::absolute(path).parent_path())) {
    const std::string process = other.stem().extension();
    if (other.extension() == ".partial" && other.stem().stem() == path.filename() && process.size() > 1 &&
        process.find_first_not_of("0123456789", 1) == std::string::npos)
      fs::remove_all(other);
  }
}

fs::path expand_home(const std::string& path) {
  const auto home = environment("HOME");
  if (home && (path == "~" || path.starts_with("~/"))) return *home + path.substr(1);
  return path;
}

bool is_pipe(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_fifo(path, unreadable) || fs::is_socket(path, unreadable);
}

bool stays_inside(std::string_view relative_name) {
  const fs::path path(relative_name);
  return !relative_name.empty() && relative_name.find('\0') == std::string_view::npos && path.is_relative() &&
         std::ranges::none_of(path, [](const fs::path& part) { return part == ".."; });
}

}  // namespace prefopt
