#pragma once

#include <string>

#include "data/hub/model_source.h"
#include "formats/safetensors_writer.h"
#include "formats/shards.h"
#include "model/params/parameters.h"
#include "model/weights/stored_form.h"
#include "model/weights/stored_tensors.h"
#include "model/weights/tensor_file.h"

namespace prefopt {

/// The tokens that a model gets beyond those of its files.
struct NewTokens {
  struct Row {
    int64_t token;
    std::optional<int64_t> like;  ///< the token whose rows it starts with; otherwise it starts with the mean
  };
  int64_t stored_rows = 0;  ///< the rows of the stored embedding and head, or 0 if the model has no more
  std::vector<Row> rows{};
};

/// A source's weight files: safetensors if it has them, and otherwise PyTorch's own format. They are one
/// file, or the shards that an index names.
class WeightFiles {
 public:
  /// Fetches and opens the files, and checks that they and the layout have the same tensors.
  WeightFiles(const ModelSource& source, const Layout& layout, Weights kind = Weights::model,
              NewTokens new_tokens = {});

  /// The type that most of the weights are stored in.
  [[nodiscard]] StoredType type() const { return type_; }

  /// Whether the files hold a parameter. Only a reward head may be missing, in a language model's files.
  [[nodiscard]] bool holds(const Parameter& parameter) const { return forms_.contains(parameter.name); }
  /// The formats of the parameters that are stored quantised.
  [[nodiscard]] QuantizedFormats formats() const;
  /// Returns the data that a saved model keeps from these files. This object must outlive the result.
  /// With `keeps_mxfp4`, experts in MXFP4 are carried as they are stored.
  [[nodiscard]] SourceTensors inheritance(const Layout& layout, bool keeps_mxfp4 = false) const;

  /// Reads one parameter into a contiguous tensor of any type, a piece at a time. A quantised one is decoded.
  void read(const Parameter& parameter, const at::Tensor& into) const;
  /// Reads every parameter that the files hold. Calls `pause`, which may throw, after each one.
  void read_all(const Parameters& parameters, const std::function<void()>& pause = {}) const;
  /// Returns a digest of every value, which does not depend on the files' format, shards or type. It reads
  /// only the tensors that have not been read yet.
  [[nodiscard]] std::string digest(const Layout& layout) const;
  /// The seconds spent on hashing so far.
  [[nodiscard]] double digest_seconds() const { return digest_seconds_; }
  /// Returns a digest of the start of each tensor. Checkpoints and adapters of format 1 store this instead.
  [[nodiscard]] std::string fingerprint(const Layout& layout) const;

 private:
  /// Returns the quantised format that all of a parameter's tensors share, if there is one.
  [[nodiscard]] std::optional<QuantizedFormat> format_of(const std::string& parameter) const;
  /// Calls `read` with each tensor of a parameter, and with any digest that still needs its values.
  void for_tensors(const Parameter& parameter,
                   const std::function<void(const TensorInfo&, ValueDigest*)>& read) const;
  /// Whether a parameter has a row for each token.
  [[nodiscard]] bool is_by_token(const Parameter& parameter) const;
  /// Fills the rows of new tokens, in the embedding or the head.
  void start_new_rows(const at::Tensor& matrix) const;
  /// Fills `forms_` and `stored_head_`.
  void find_forms(const Layout& layout);
  /// Refuses a tensor of another shape, one that has no place, and one that is missing. Fills `carried_`.
  void match(const Layout& layout, const std::string& source, std::string_view advice);

  StoredTensors stored_;
  std::map<std::string, StoredForm> forms_;  ///< by parameter
  std::vector<TensorInfo> carried_;
  std::string embedding_;
  NewTokens new_tokens_;
  std::string stored_head_;    ///< the name of a stored language head that the layout lacks
  bool head_is_tied_ = false;  ///< whether the stored head must equal the embedding
  StoredType type_ = kFloat32;
  mutable std::map<std::string, std::string> digests_;  ///< the digests of the parameters that have been read
  mutable double digest_seconds_ = 0;
};

/// Converts a sharded tensor's elements from `begin` on into a flat tensor, a piece at a time.
void read_from_shards(const Shards& shards, const std::string& name, const StoredType& type, int64_t begin,
                      const at::Tensor& into);

/// Supplies a parameter's values. Each is asked for once, in order, so that only one need exist at a time.
using TensorSupply = std::function<at::Tensor(const Parameter&)>;

/// Writes one safetensors file, or shards with an index for a model above `shard_bytes`.
void save_weights(const Layout& layout, const TensorSupply& values, Weights kind, const StoredType& type,
                  const fs::path& folder, int64_t shard_bytes = kShardBytes,
                  const SourceTensors& inherited = {});

}  // namespace prefopt
