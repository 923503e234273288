#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace prefopt {

inline constexpr const char* kEmbedding = "model.embed_tokens.weight";
inline constexpr const char* kHead = "lm_head.weight";
inline constexpr const char* kRewardHead = "score.weight";

/// A parameter has the name that transformers gives it in memory, which is also what PEFT goes by. This says
/// how files may differ from that, and what else they may hold.
struct Naming {
  /// Replaces a part of a name.
  struct Rename {
    std::string from;
    std::string to;
  };

  /// The names that files may have for a parameter, of which published models use the first.
  [[nodiscard]] std::vector<std::string> spellings(const std::string& name) const;
  /// Whether a tensor that is no parameter is to be carried into the saved model unchanged.
  [[nodiscard]] bool carries(std::string_view name) const;

  std::string embedding = kEmbedding;
  std::vector<Rename> published{};    ///< together these give the names of published models
  std::vector<Rename> accepted{};     ///< each of these gives one more name that is read
  bool splits_experts = false;        ///< whether published models have a tensor for each expert
  bool has_towers = false;            ///< all outside the language model is carried, such as a vision tower
  std::array<int64_t, 2> fp8_tile{};  ///< the rows and columns under one scale; zeros for a whole matrix
  std::vector<std::string> unused{};  ///< the starts of other names that are carried
};

}  // namespace prefopt
