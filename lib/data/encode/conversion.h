#pragma once

#include "data/encode/source_encoder.h"

namespace prefopt {

/// The examples that one row gives, or why it gives none.
struct Converted {
  std::vector<Encoded> examples;
  std::optional<Drop> drop{};
  uint64_t content_key = 0;   ///< see RowKeys::content
  std::vector<Json> saved{};  ///< as_saved_row() of each example, if the settings have an archive
};

/// Selects a row's answers for the objective, and encodes and truncates them.
Converted convert_row(Row row, const EncodingSettings& settings, const Encoder& encoder,
                      RowFindings& findings);

}  // namespace prefopt
