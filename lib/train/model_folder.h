#pragma once

#include <map>
#include <string>

#include "base/json.h"
#include "hub/model_source.h"
#include "model/adapter.h"
#include "train/provenance.h"
#include "weights/weight_files.h"

namespace prefopt {

/// A model's files and what its config says. No weights are fetched.
struct ModelFolder {
  /// `max_length` is as for parse_model_spec().
  ModelFolder(const std::string& name, const std::string& revision, int64_t max_length);

  /// Empty if it has none.
  [[nodiscard]] Json generation_config() const;
  /// Those at which transformers stops decoding, and then any other `endings` of the answers that it is
  /// trained on.
  [[nodiscard]] Tokens stop_tokens(TokenSpan endings = {}) const;

  ModelSource source;
  Json config;  ///< `config.json` as it is
  ModelSpec spec;
};

/// A PEFT adapter's, likewise.
struct AdapterFolder {
  explicit AdapterFolder(const std::string& name);

  [[nodiscard]] AdapterSpec spec_for(const ModelSpec& model) const;

  /// False only if prefopt trained it, and on other weights.
  [[nodiscard]] bool fits(const WeightFiles& weights, const Layout& layout) const;

  ModelSource source;
  Json config;
  BaseIdentity base;
};

/// Contents by file name.
using SmallFiles = std::map<std::string, std::string>;

/// With the `privacy.json` of that folder, if it has one, so that the promise travels with the weights.
SmallFiles with_ledger(SmallFiles files, const fs::path& folder);

/// All but the weights of a folder that transformers loads as it is.
SmallFiles model_files(const ModelFolder& model, SmallFiles tokenizer_files, const StoredType& type,
                       TokenSpan endings = {});
/// The same for PEFT.
SmallFiles adapter_files(const AdapterSpec& adapter, const ModelFolder& base, SmallFiles tokenizer_files);

/// Fills `partial` and renames it to `folder`, so that the folder is whole or absent.
void write_folder(const fs::path& partial, const fs::path& folder, const SmallFiles& files,
                  const Layout& layout, const TensorSupply& values, Weights kind, const StoredType& type);

}  // namespace prefopt
