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

/// The ways in which the names in weight files differ from the parameters' names, and the other tensors that
/// the files may hold. A parameter has transformers' in-memory name, which PEFT also uses.
struct Naming {
  /// Replaces a part of a name.
  struct Rename {
    std::string from;
    std::string to;
  };

  /// Returns the names that a parameter may have in files. Published models use the first.
  [[nodiscard]] std::vector<std::string> spellings(const std::string& name) const;
  /// Whether a tensor that is no parameter is to be carried into the saved model unchanged.
  [[nodiscard]] bool carries(std::string_view name) const;

  std::string embedding = kEmbedding;
  std::vector<Rename> published{};  ///< the renames that together give the published names
  std::vector<Rename> accepted{};   ///< renames that each give one more accepted name
  bool splits_experts = false;      ///< whether published models have a tensor for each expert
  std::array<const char*, 3> expert_modules{"gate_proj", "up_proj",
                                            "down_proj"};  ///< the names of those tensors
  bool has_towers = false;            ///< whether tensors outside the language model are carried
  std::array<int64_t, 2> fp8_tile{};  ///< the rows and columns under one scale; zeros for a whole matrix
  std::vector<std::string> unused{};  ///< the prefixes of other tensors that are carried
};

}  // namespace prefopt
