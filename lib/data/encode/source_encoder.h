#pragma once

#include <optional>

#include "data/encode/encoder.h"
#include "data/encode/token_file.h"
#include "data/encode/truncation.h"
#include "data/rows/counts.h"
#include "data/sources/source_files.h"

namespace prefopt {

/// Every setting that decides what a source's rows become.
struct EncodingSettings {
  RowOptions row;
  std::optional<int64_t> max_rows;
  Limits limits;
  bool skips_bad_rows = false;
  bool is_private = false;  ///< if set, nothing is cached, and no row affects what becomes of another
  bool hides_data = false;  ///< if set, no message quotes or counts the rows
  Encoding encoding{};
  std::optional<TrainOn> train_on = TrainOn::last;

  /// The settings for reading rows with these options. `context` is the model's.
  static EncodingSettings of(const DataConfig& data, Needs needs, const Tokenizer& tokenizer,
                             int64_t context);
  void describe_to(Digest& digest) const;
};

/// What became of a source's rows.
struct EncodingReport {
  Counts counts;
  std::vector<std::string> skipped;  ///< the place and cause of the first few malformed rows
  /// The row number and unit fingerprint of each row that can be parsed; empty without a unit column.
  std::vector<std::pair<int64_t, uint64_t>> units;
  std::string unjudged;  ///< the place and the advice for the first row that has no feedback

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(EncodingReport, counts, skipped, units, unjudged)
};

/// Reads the files as a stream, and on all threads checks, encodes and truncates each row. Adds those that
/// are kept to `out`, in order.
EncodingReport encode_source(const SourceFiles& source, const EncodingSettings& settings,
                             const Encoder& encoder, int threads, TokenWriter& out);

}  // namespace prefopt
