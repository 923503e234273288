#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

// The options that take one of a few words. `words_of` lists each enum's words, in the order of its values.
namespace prefopt {

// clang-format off
enum class Algo : uint8_t {
  dpo, orpo, sft, robust, hinge, ipo, dpo_norm, simpo, cpo, apo_zero, apo_down, exo_pair, nca_pair, bco_pair,
  sppo_hard, discopop, listwise, kto, apo_zero_unpaired, reward, grpo, rloo, distill,
};
constexpr auto words_of(Algo /*any*/) {
  return std::array{
      "dpo", "orpo", "sft", "robust", "hinge", "ipo", "dpo_norm", "simpo", "cpo", "apo_zero", "apo_down", "exo_pair",
      "nca_pair", "bco_pair", "sppo_hard", "discopop", "listwise", "kto", "apo_zero_unpaired", "reward", "grpo",
      "rloo", "distill"};
}
// clang-format on

/// GRPO's loss for each token, and the count that its sum is divided by.
enum class LossType : uint8_t { dapo, grpo, dr_grpo, cispo };
constexpr auto words_of(LossType /*any*/) { return std::array{"dapo", "grpo", "dr_grpo", "cispo"}; }

/// The level of GRPO's importance ratios.
enum class Importance : uint8_t { token, sequence };
constexpr auto words_of(Importance /*any*/) { return std::array{"token", "sequence"}; }

/// The rewards whose standard deviation GRPO's advantages are divided by.
enum class ScaleRewards : uint8_t { group, batch, none };
constexpr auto words_of(ScaleRewards /*any*/) { return std::array{"group", "batch", "none"}; }

/// A built-in judge.
enum class CheckKind : uint8_t { number, exact, choice, regex, json, think_format };
constexpr auto words_of(CheckKind /*any*/) {
  return std::array{"number", "exact", "choice", "regex", "json", "think_format"};
}

enum class Quantize : uint8_t { none, nf4 };
constexpr auto words_of(Quantize /*any*/) { return std::array{"none", "nf4"}; }

enum class TrainOn : uint8_t { last, all };
constexpr auto words_of(TrainOn /*any*/) { return std::array{"last", "all"}; }

enum class OnBadRow : uint8_t { stop, skip };
constexpr auto words_of(OnBadRow /*any*/) { return std::array{"stop", "skip"}; }

/// The treatment of a special token's spelling in a row. `by_form` is `text` in a message, else `parse`.
enum class SpecialTokens : uint8_t { parse, text, by_form };
constexpr auto words_of(SpecialTokens /*any*/) { return std::array{"parse", "text", "auto"}; }

enum class OptimizerKind : uint8_t { adamw, adamw_8bit, sgd };
constexpr auto words_of(OptimizerKind /*any*/) { return std::array{"adamw", "adamw_8bit", "sgd"}; }

enum class Offload : uint8_t { none, optimizer };
constexpr auto words_of(Offload /*any*/) { return std::array{"none", "optimizer"}; }

enum class LrScheduler : uint8_t { linear, cosine, constant };
constexpr auto words_of(LrScheduler /*any*/) { return std::array{"linear", "cosine", "constant"}; }

enum class Device : uint8_t { cpu, cuda };
constexpr auto words_of(Device /*any*/) { return std::array{"cpu", "cuda"}; }

enum class Precision : uint8_t { fp32, bf16 };
constexpr auto words_of(Precision /*any*/) { return std::array{"fp32", "bf16"}; }

/// The way a stream is padded. It changes no result, since padding tokens belong to no example.
enum class Padding : uint8_t { none, bucket, longest, max_length };
constexpr auto words_of(Padding /*any*/) { return std::array{"none", "bucket", "longest", "max_length"}; }

/// The part of online training that one learning-rate schedule covers.
enum class ScheduleSpan : uint8_t { run, round };
constexpr auto words_of(ScheduleSpan /*any*/) { return std::array{"run", "round"}; }

/// The sharding mode: DDP, ZeRO-1 or ZeRO-3.
enum class Shard : uint8_t { none, optimizer, full };
constexpr auto words_of(Shard /*any*/) { return std::array{"none", "optimizer", "full"}; }

enum class Dtype : uint8_t { fp32, bf16, fp16 };
constexpr auto words_of(Dtype /*any*/) { return std::array{"fp32", "bf16", "fp16"}; }

template <class T>
concept Choice = requires(T value) { words_of(value); };

/// A choice as a config spells it. fmt prints a choice through this function.
template <Choice T>
constexpr std::string_view format_as(T value) {
  return words_of(value).at(static_cast<size_t>(value));
}

template <Choice T>
constexpr std::optional<T> parse_choice(std::string_view word) {
  const auto words = words_of(T());
  const auto found = std::ranges::find(words, word);
  return found == words.end() ? std::nullopt : std::optional(static_cast<T>(found - words.begin()));
}

}  // namespace prefopt
