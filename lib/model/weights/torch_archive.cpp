#include "model/weights/torch_archive.h"

#include <caffe2/serialize/inline_container.h>

#include "base/error.h"
#include "formats/pickle.h"

namespace prefopt {
namespace {

using caffe2::serialize::PyTorchStreamReader;

/// The bytes of a record within the archive. Refuses a compressed record, which cannot be read in place.
ByteRange locate(PyTorchStreamReader& archive, const File& file, const std::string& record) {
  constexpr int64_t kMethodOffset = 8;  // in a zip entry's header
  uint16_t method = 0;
  file.read_at(static_cast<int64_t>(archive.getRecordHeaderOffset(record)) + kMethodOffset, &method,
               sizeof method);
  if (method != 0) throw InputError("the archive was compressed after PyTorch wrote it");
  const ByteRange range{static_cast<int64_t>(archive.getRecordOffset(record)),
                        static_cast<int64_t>(archive.getRecordSize(record))};
  if (range.begin < 0 || range.size < 0 || range.size > file.size() - range.begin)
    throw InputError("the file is cut off");
  return range;
}

TensorEntries read_entries(const File& file) {
  char first = 0;
  if (file.size() > 0) file.read_at(0, &first, 1);
  if (first == '\x80') throw InputError("the format from before PyTorch 1.6 is not supported");

  PyTorchStreamReader archive(file.path().string());
  const auto contents = [&](const std::string& record) {
    const auto [begin, size] = locate(archive, file, record);
    if (static_cast<size_t>(size) > kMaxPickleBytes)
      throw InputError("{} is larger than the limit of {} MiB", record, kMaxPickleBytes >> 20);
    std::string bytes(size, '\0');
    file.read_at(begin, bytes.data(), size);
    return bytes;
  };
  if (archive.hasRecord("byteorder") && contents("byteorder") != "little")
    throw InputError("big-endian weights are not supported");
  return read_pickled_tensors(contents("data.pkl"),
                              [&](const std::string& key) { return locate(archive, file, "data/" + key); });
}

}  // namespace

TensorEntries read_torch_archive(const File& file) {
  return at_place(file.path().string(), [&] {
    try {
      return read_entries(file);
    } catch (const c10::Error&) {
      throw InputError("the file is cut off or damaged, or torch.save did not write it");
    }
  });
}

}  // namespace prefopt
