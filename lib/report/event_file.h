#pragma once

#include "base/json.h"

namespace prefopt {

/// TensorBoard's scalars: TFRecords of `Event` protocol buffers.
class EventFile {
 public:
  /// A new file in that folder, which it makes. Unless it `is_timed`, every event has the time 0,
  /// since how long a private step takes tells of its rows.
  EventFile(const fs::path& folder, bool is_timed);

  /// Each number of a line of metrics, under its name and at the line's `step`.
  void append(const Json& line);

 private:
  void write_event(std::string_view fields);

  bool is_timed_;
  File file_;
};

}  // namespace prefopt
