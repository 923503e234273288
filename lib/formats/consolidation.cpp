#include "formats/consolidation.h"

#include <algorithm>
#include <array>
#include <future>

#include "base/console/progress.h"
#include "formats/tensor_entry.h"

namespace prefopt {

void write_consolidated(const Shards& shards, const fs::path& folder, const FileSplit& split,
                        int64_t window_bytes) {
  // Put the widest type first, so that every tensor is aligned for a reader that maps the file.
  std::vector<TensorInfo> tensors = shards.tensors();
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const TensorInfo& tensor) { return element_bytes(tensor.dtype); });
  int64_t total = 0;
  for (const TensorInfo& tensor : tensors) total += tensor.bytes();
  Progress progress("consolidating", total, Progress::Unit::bytes);

  // One window is filled while the other is written.
  std::array<std::string, 2> windows;
  int64_t done = 0;
  write_weight_files(folder, tensors, split, [&](File& file, size_t index) {
    const TensorInfo& tensor = tensors[index];
    const int64_t width = element_bytes(tensor.dtype);
    const int64_t step = std::max<int64_t>(window_bytes / width, 1);
    std::future<void> written;
    for (int64_t begin = 0; begin < tensor.elements(); begin += step) {
      std::string& window = windows[begin / step % 2];
      const int64_t end = std::min(begin + step, tensor.elements());
      window.resize((end - begin) * width);
      shards.read(tensor.name, begin, end, window.data());
      if (written.valid()) written.get();
      written = std::async(end < tensor.elements() ? std::launch::async : std::launch::deferred,
                           [&file, &window] { file.write(window); });
      progress.advance_to(done += std::ssize(window));
    }
    if (written.valid()) written.get();
  });
}

}  // namespace prefopt
