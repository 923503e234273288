#include "base/console/output_file.h"

#include "base/console/progress.h"
#include "base/error.h"
#include "base/os/text_file.h"

namespace prefopt {

OutputFile::OutputFile(const std::string& name, std::string_view signature)
    : path_(expand_home(name)), is_stream_(name == "/dev/stdout" || name.starts_with("/dev/fd/")) {
  try {
    if (!path_.has_filename() || fs::is_directory(path_))
      throw InputError("\"{}\" is a folder; name a file", name);
    is_stream_ |= fs::is_other(path_);
    if (is_stream_) return;
    path_ = fs::weakly_canonical(fs::absolute(path_));
    if (!fs::is_directory(path_.parent_path()) || !why_unwritable(path_.parent_path()).empty())
      throw InputError("cannot write to {}; name a file in a folder that exists and is yours", name);
    if (!fs::exists(path_) || fs::is_empty(path_)) return;
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot write to {} ({}); name another file", name, error.code().message());
  }
  std::string start(signature.size(), '\0');
  File(path_, File::Mode::read).read_some(start.data(), std::ssize(start));
  if (start != signature)
    throw InputError("{} exists, and is not an earlier result of this command; name another file", name);
}

void OutputFile::write(std::string_view content, Readers readers) const {
  write([&](File& file) { file.write(content); }, readers);
}

void OutputFile::write(const std::function<void(File&)>& fill, Readers readers) const {
  if (is_stream_) {
    File stream(path_, File::Mode::append);
    fill(stream);
  } else {
    write_file_atomically(path_, fill, readers);
  }
}

void OutputFile::write_and_keep_earlier(std::string_view content) const {
  const auto size = !is_stream_ && fs::is_regular_file(path_) ? fs::file_size(path_) : 0;
  if (size > 0 && (size != content.size() || read_text(path_, size + 1) != content)) {
    fs::path kept;
    for (int number = 1; kept.empty() || fs::exists(kept); ++number)
      kept = fs::path(path_).replace_extension(fmt::format(".{}{}", number, path_.extension().string()));
    fs::rename(path_, kept);
    notice(
        fmt::format("the earlier {} differs, and is kept as {}", path_.filename().string(), kept.string()));
  }
  write(content);
}

}  // namespace prefopt
