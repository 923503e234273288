#pragma once

#include "base/json/json.h"

namespace prefopt {

/// A TensorBoard event file of scalars: TFRecords of `Event` protocol buffers.
class EventFile {
 public:
  /// Creates `folder` and a new event file in it. Unless `is_timed`, every event has the time 0, since a
  /// private step's duration reveals something about its rows.
  EventFile(const fs::path& folder, bool is_timed);

  /// Writes each number of a line of metrics as a scalar, under its name and at the line's `step`.
  void append(const Json& line);

 private:
  void write_event(std::string_view fields);

  bool is_timed_;
  File file_;
};

}  // namespace prefopt
