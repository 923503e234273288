#pragma once

#include <ATen/core/Tensor.h>

#include <span>

// Copies between the host and the device while a model runs.
namespace prefopt {

/// A batch of lists that reach the device in one asynchronous copy.
class Upload {
 public:
  /// Each list starts at a multiple of this many bytes.
  static constexpr int64_t kAlignment = 16;

  /// Takes a byte tensor on the device, which must have room for all the lists.
  explicit Upload(at::Tensor buffer);

  /// Returns the list's place in the buffer, which holds it once send() has been called. Integers keep their
  /// type, and records become bytes.
  template <class T>
  at::Tensor add(const std::vector<T>& list) {
    at::Tensor bytes = add_bytes(std::as_bytes(std::span(list)));
    if constexpr (std::is_integral_v<T>) return bytes.view(c10::CppTypeToScalarType<T>::value);
    return bytes;
  }
  void send() const;

 private:
  at::Tensor add_bytes(std::span<const std::byte> bytes);

  at::Tensor buffer_;
  at::Tensor staged_;
  int64_t size_ = 0;
};

/// Uploads one list into a buffer of its own.
template <class T>
at::Tensor upload(const std::vector<T>& list, const at::Tensor& neighbour) {
  Upload lists(neighbour.new_empty({static_cast<int64_t>(list.size() * sizeof(T))}, at::kByte));
  at::Tensor sent = lists.add(list);
  lists.send();
  return sent;
}

/// Copies a tensor to the host and waits for it. This is the only place where a model waits for the device.
/// LibTorch's observers see a call named kDownload, even if the tensor is on the CPU already.
at::Tensor download(const at::Tensor& tensor);
inline constexpr const char* kDownload = "prefopt::download";

}  // namespace prefopt
