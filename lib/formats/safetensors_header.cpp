#include "formats/safetensors_header.h"

#include <algorithm>

#include "base/text/unicode.h"

namespace prefopt {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr int64_t kLengthBytes = sizeof(uint64_t);

TensorEntry parse_entry(const LargeJson& spec, int64_t data_begin) {
  const auto count = [](const LargeJson& number) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() >= uint64_t{1} << 62) {
      throw InputError("{} is not a size", excerpt(number.dump()));
    }
    return number.get<int64_t>();
  };
  const LargeJson& offsets = spec.at("data_offsets");
  TensorEntry entry{spec.at("dtype").get<std::string>(),
                    {},
                    data_begin + count(offsets.at(0)),
                    data_begin + count(offsets.at(1))};
  int64_t bytes = element_bytes(entry.dtype);
  bool overflow = false;
  for (const LargeJson& extent : spec.at("shape")) {
    entry.shape.push_back(count(extent));
    overflow |= __builtin_mul_overflow(bytes, entry.shape.back(), &bytes);
  }
  if (overflow || bytes != entry.end - entry.begin)
    throw InputError("its shape does not match its {} bytes", entry.end - entry.begin);
  return entry;
}

TensorEntries read_header(const File& file, LargeJson* metadata) {
  const int64_t size = file.size();
  uint64_t length = 0;
  if (size < kLengthBytes) throw InputError("the file is cut off: it has {} bytes", size);
  file.read_at(0, &length, kLengthBytes);
  if (length > kMaxHeaderBytes)
    throw InputError("not a safetensors file: its header would be {} bytes", length);
  int64_t end = kLengthBytes + static_cast<int64_t>(length);
  if (end > size) throw InputError("the file is cut off within its header");
  std::string text(length, '\0');
  file.read_at(kLengthBytes, text.data(), std::ssize(text));
  const auto header = parse_json<LargeJson>(text);
  if (!header.is_object()) throw InputError("the header is not a JSON object");

  if (metadata != nullptr) *metadata = member(header, "__metadata__");

  TensorEntries entries;
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    const TensorEntry& entry = entries[item.key()] =
        at_place(excerpt(item.key()), [&] { return parse_entry(item.value(), end); });
    ranges.emplace_back(entry.begin, entry.end);
  }
  std::ranges::sort(ranges);
  for (const auto& range : ranges) {
    if (range.first != end) throw InputError("the tensors overlap or leave a hole at byte {}", end);
    end = range.second;
  }
  if (end > size) throw InputError("the file is cut off: it has {} of {} bytes", size, end);
  if (end < size) throw InputError("the file has {} bytes after its last tensor", size - end);
  return entries;
}

}  // namespace

TensorEntries read_safetensors_header(const File& file, LargeJson* metadata) {
  return while_reading(file.path().string(), [&] {
    return in_json_file(file.path(), [&] { return read_header(file, metadata); });
  });
}

}  // namespace prefopt
