#include "report/metrics/event_file.h"

#include <crc32c/crc32c.h>

#include <bit>
#include <chrono>
#include <span>

namespace prefopt {
namespace {

template <class Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return std::string(bytes_in(std::span(&number, 1)));
}

/// CRC-32C, rotated and offset as TFRecord has it.
std::string masked_checksum(std::string_view bytes) {
  return little_endian<uint32_t>(std::rotr(crc32c::Crc32c(bytes.data(), bytes.size()), 15) + 0xA282EAD8);
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

enum class Wire : uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

std::string field(uint64_t number, Wire wire, const std::string& content) {
  return varint((number << 3) | static_cast<uint64_t>(wire)) +
         (wire == Wire::bytes ? varint(content.size()) : "") + content;
}

// The fields of Event, Summary and Summary.Value.
constexpr uint64_t kWallTime = 1;
constexpr uint64_t kStep = 2;
constexpr uint64_t kFileVersion = 3;
constexpr uint64_t kSummary = 5;
constexpr uint64_t kValue = 1;
constexpr uint64_t kTag = 1;
constexpr uint64_t kSimpleValue = 2;

double now(bool is_timed) {
  if (!is_timed) return 0;
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The path for a new event file. TensorBoard reads the files whose names have "tfevents", in name order.
fs::path new_file_in(const fs::path& folder, double time) {
  fs::create_directories(folder);
  return folder / fmt::format("events.out.tfevents.{:.0f}.prefopt", time);
}

}  // namespace

EventFile::EventFile(const fs::path& folder, bool is_timed)
    : is_timed_(is_timed), file_(new_file_in(folder, now(is_timed)), File::Mode::write) {
  write_event(field(kFileVersion, Wire::bytes, "brain.Event:2"));
}

void EventFile::append(const Json& line) {
  std::string values;
  for (const auto& [name, value] : line.items()) {
    if (name == "step" || !value.is_number()) continue;
    values += field(kValue, Wire::bytes,
                    field(kTag, Wire::bytes, name) +
                        field(kSimpleValue, Wire::fixed32, little_endian(value.get<float>())));
  }
  write_event(field(kStep, Wire::varint, varint(line.at("step").get<uint64_t>())) +
              field(kSummary, Wire::bytes, values));
}

void EventFile::write_event(std::string_view fields) {
  const std::string event = field(kWallTime, Wire::fixed64, little_endian(now(is_timed_))).append(fields);
  const std::string length = little_endian<uint64_t>(event.size());
  file_.write(length + masked_checksum(length) + event + masked_checksum(event));
}

}  // namespace prefopt
