#include "model/device/transfer.h"

#include <ATen/ops/empty.h>
#include <ATen/record_function.h>

#include "base/arithmetic.h"

namespace prefopt {

Upload::Upload(at::Tensor buffer)
    : buffer_(std::move(buffer)),
      staged_(buffer_.is_cpu()
                  ? buffer_
                  : at::empty(buffer_.sizes(), buffer_.options().device(at::kCPU).pinned_memory(true))) {}

at::Tensor Upload::add_bytes(std::span<const std::byte> bytes) {
  const int64_t begin = round_up(size_, kAlignment);
  at::Tensor place = buffer_.narrow(0, begin, std::ssize(bytes));
  std::ranges::copy(bytes, static_cast<std::byte*>(staged_.data_ptr()) + begin);
  size_ = begin + std::ssize(bytes);
  return place;
}

void Upload::send() const {
  // LibTorch keeps pinned memory from being reused until the copy has run.
  if (!buffer_.is_cpu()) buffer_.narrow(0, 0, size_).copy_(staged_.narrow(0, 0, size_), true);
}

at::Tensor download(const at::Tensor& tensor) {
  RECORD_FUNCTION(kDownload, std::vector<c10::IValue>{tensor});
  return tensor.cpu();
}

}  // namespace prefopt
