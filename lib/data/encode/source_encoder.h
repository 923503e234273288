#pragma once

#include <optional>

#include "data/encode/encoder.h"
#include "data/encode/pooling.h"
#include "data/encode/saved_rows.h"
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
  Encoding encoding{};
  std::optional<TrainOn> train_on = TrainOn::last;
  RowArchive* archive = nullptr;  ///< gets each row that is kept, if it is set

  /// The settings for reading rows with these options. `context` is the model's context length.
  static EncodingSettings of(const DataConfig& data, Needs needs, const Tokenizer& tokenizer,
                             int64_t context);
  void describe_to(Digest& digest) const;
};

/// An error about a source's rows. `redacted` is its message in a run that may not quote or count them.
struct RowError : InputError {
  RowError(const std::string& message, std::string its_redacted)
      : InputError("{}", message), redacted(std::move(its_redacted)) {}

  std::string redacted;
};
inline constexpr const char* kAskInspect =
    "a private run does not quote its rows, so run `prefopt inspect` for the cause";

/// The outcome of reading a source's rows.
struct EncodingReport {
  Counts counts;
  std::vector<std::string> skipped;  ///< the place and cause of the first few malformed rows
  /// The row number and unit fingerprint of each row that can be parsed; empty without a unit column.
  std::vector<std::pair<int64_t, uint64_t>> units;
  std::string unjudged;  ///< the place of the first row that has no feedback, with advice
  PooledWeights pooled_weights;

  /// Removes and weighs the examples of pooled votes, which were written before their pair was complete.
  void apply_pooling(std::vector<Example>& examples) const;
  /// Throws for the malformed row number `row`, or records its `cause` if the settings skip such rows.
  void handle_bad_row(const std::string& place, const std::string& cause, int64_t row,
                      const EncodingSettings& settings);

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(EncodingReport, counts, skipped, units, unjudged, pooled_weights)
};

/// Streams the files, and checks, encodes and truncates rows in parallel. Adds kept rows to `out` in order.
EncodingReport encode_source(const SourceFiles& source, const EncodingSettings& settings,
                             const Encoder& encoder, int threads, TokenWriter& out);

}  // namespace prefopt
