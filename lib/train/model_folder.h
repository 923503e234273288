#pragma once

#include <map>
#include <string>

#include "base/json.h"
#include "hub/model_source.h"
#include "model/adapter.h"
#include "weights/weight_files.h"

namespace prefopt {

/// A model's files and what its config says. No weights are fetched.
struct ModelFolder {
  /// `max_length` is as for parse_model_spec().
  ModelFolder(const std::string& name, const std::string& revision, int64_t max_length);

  /// Empty if it has none.
  [[nodiscard]] Json generation_config() const;
  /// Those at which transformers stops decoding, and `trained_eos`, with which training ends its answers.
  [[nodiscard]] Tokens stop_tokens(std::optional<Token> trained_eos = {}) const;

  ModelSource source;
  Json config;  ///< `config.json` as it is
  ModelSpec spec;
};

/// A PEFT adapter's, likewise.
struct AdapterFolder {
  explicit AdapterFolder(const std::string& name);

  [[nodiscard]] AdapterSpec spec_for(const ModelSpec& model) const;

  /// False only if prefopt trained it, and on weights with another WeightFiles::fingerprint().
  [[nodiscard]] bool fits(const std::string& fingerprint) const {
    return base_fingerprint.empty() || base_fingerprint == fingerprint;
  }

  ModelSource source;
  Json config;
  std::string base_fingerprint;
};

/// Contents by file name.
using SmallFiles = std::map<std::string, std::string>;

/// With the `privacy.json` of that folder, if it has one, so that the promise travels with the weights.
SmallFiles with_ledger(SmallFiles files, const fs::path& folder);

/// All but the weights of a folder that transformers loads as it is.
SmallFiles model_files(const ModelFolder& model, SmallFiles tokenizer_files, const StoredType& type,
                       std::optional<Token> trained_eos = {});
/// The same for PEFT.
SmallFiles adapter_files(const AdapterSpec& adapter, const ModelFolder& base,
                         const std::string& base_fingerprint, SmallFiles tokenizer_files);

/// Fills `partial` and renames it to `folder`, so that the folder is whole or absent.
void write_folder(const fs::path& partial, const fs::path& folder, const SmallFiles& files,
                  const Layout& layout, const TensorSupply& values, Weights kind, const StoredType& type);

}  // namespace prefopt
