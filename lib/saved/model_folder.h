#pragma once

#include <map>
#include <string>

#include "base/json/json.h"
#include "data/hub/model_source.h"
#include "model/adapter/adapter.h"
#include "model/weights/weight_files.h"
#include "saved/provenance.h"

namespace prefopt {

/// A model's files and its parsed config. No weights are fetched.
struct ModelFolder {
  /// See parse_model_spec() for `max_length`.
  ModelFolder(const std::string& name, const std::string& revision, int64_t max_length);
  ModelFolder(ModelSource its_source, int64_t max_length);

  /// Turns a language model's config into a reward model's, with a new head. Leaves a reward model as it is.
  void make_reward_model(int64_t max_length);
  /// Gives the embedding and the head at least that many rows.
  void grow_vocabulary(int64_t size, int64_t max_length);
  /// Picks longrope's factors for texts of up to that length.
  void fit_rope(int64_t max_length) { spec.ropes = parse_model_spec(config, max_length).ropes; }
  /// Refuses a folder whose reward head lies in another trainer's file, which would otherwise go unused.
  void refuse_value_head() const;
  /// Refuses a reward model, since it writes no text and gives no log-probs.
  void require_language_model() const;
  void require_reward_model() const;
  /// Refuses a model whose head is not the kind that an objective trains.
  void require_head_for(const ObjectiveConfig& objective) const;
  /// Gives the model the head that an objective trains, or refuses it.
  void fit_head(const ObjectiveConfig& objective, int64_t max_length);
  /// transformers reads a reward at the last token that is not padding. This gives a reward model the
  /// encoder's padding token, or with `keeps_own` the other way round, since PEFT takes that token from an
  /// adapter's base.
  void agree_on_padding(Encoder& encoder, bool keeps_own);
  /// Refuses the files of a reward model that lack its head.
  void require_head(const WeightFiles& weights) const;
  /// Fills the head that make_reward_model() added, if it added one, with seeded random weights.
  void draw_new_head(Parameters& into, int64_t seed) const;

  /// The model's `generation_config.json`, or an empty object if it has none.
  [[nodiscard]] Json generation_config() const;
  /// The tokens at which transformers stops decoding, and then any other `endings` of the training answers.
  [[nodiscard]] Tokens stop_tokens(TokenSpan endings = {}) const;

  ModelSource source;
  Json config;  ///< `config.json` as it is
  ModelSpec spec;
  bool has_new_head = false;  ///< set by make_reward_model()
  NewTokens new_tokens;
};

/// A PEFT adapter's files and its config. No weights are fetched.
struct AdapterFolder {
  explicit AdapterFolder(const std::string& name);

  [[nodiscard]] AdapterSpec spec_for(const ModelSpec& model) const;

  /// Whether the adapter suits these base weights. False only if prefopt trained it on other weights.
  [[nodiscard]] bool fits(const WeightFiles& weights, const Layout& layout) const;

  ModelSource source;
  Json config;
  BaseIdentity base;
};

/// The contents of small files, by file name.
using SmallFiles = std::map<std::string, std::string>;

/// Adds the `privacy.json` of `folder`, if it has one, to `files`, so that the ledger stays with the weights.
SmallFiles with_ledger(SmallFiles files, const fs::path& folder);

/// The files of a model folder that transformers loads, except the weights.
SmallFiles model_files(const ModelFolder& model, SmallFiles tokenizer_files, const StoredType& type,
                       TokenSpan endings = {}, bool keeps_mxfp4 = false);
/// The files of an adapter folder that PEFT loads, except the weights.
SmallFiles adapter_files(const AdapterSpec& adapter, const ModelFolder& base, SmallFiles tokenizer_files);

/// Fills `partial` and renames it to `folder`, so that the folder is whole or absent.
void write_folder(const fs::path& partial, const fs::path& folder, const SmallFiles& files,
                  const Layout& layout, const TensorSupply& values, Weights kind, const StoredType& type,
                  const SourceTensors& inherited = {});

}  // namespace prefopt
