#pragma once

#include <sys/types.h>

#include <set>
#include <unordered_map>

#include "data/encode/source_encoder.h"

namespace prefopt {

/// Numbers the privacy units over all training sources. It also keeps them out of the held-out rows, whose
/// results are published without noise.
class PrivacyUnits {
 public:
  void add(const EncodingReport& report, std::span<Example> examples, bool by_column);
  /// Refuses a file that is read twice: each row would be two units, or both private and public.
  void require_once(const SourceFiles& source, const char* key);
  /// Refuses a held-out source that has a row with the id of one of the units.
  void refuse_private_units(const std::string& source, const EncodingReport& report) const;

  [[nodiscard]] int64_t count() const { return count_; }

 private:
  int64_t count_ = 0;
  std::unordered_map<uint64_t, int64_t> numbers_;
  std::set<std::pair<dev_t, ino_t>> files_;
};

/// Refuses a held-out source that has a copy of one of the private examples.
void refuse_private_rows(const std::string& source, std::span<const Example> held_out,
                         std::span<const Example> train);

}  // namespace prefopt
