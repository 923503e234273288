#pragma once

#include "data/generation.h"
#include "data/text/tokenizer.h"
#include "model/decoder.h"
#include "train/dist/group.h"
#include "train/infer/sampling.h"

namespace prefopt {

/// A prompt to continue.
struct Prompt {
  TokenSpan tokens;  ///< must not be empty
  int64_t max_tokens;
  uint64_t repeat = 0;   ///< see count_repeats()
  bool is_chat = false;  ///< whether the answer is a turn of its own, and does not continue a text
};

/// Numbers the prompts that have the same tokens, so that each of them gets different samples.
void count_repeats(std::span<Prompt> prompts);

/// Continues many prompts at once, by continuous batching. A prompt runs once, and all its samples share its
/// rows of the KV cache. The random draws of an answer depend only on the seed, its prompt and its number.
struct Generator {
  static constexpr int64_t default_batch_size(bool on_gpu) { return on_gpu ? 256 : 64; }

  /// Waits for the tokens that follow a turn. They must be at most `room`, and none cut the answer off.
  using Reply = std::function<Tokens(int64_t room)>;

  /// Answers are numbered `prompt * samples + sample`, and end in any order.
  struct Listener {
    std::function<void(int64_t number, Generation made, double seconds)> on_answer;
    std::function<void(int64_t number, Token token)> on_token{};  ///< not called for stop tokens
    std::function<bool()> is_interrupted{};  ///< asked before each pass; true abandons the remaining answers
    /// Called with each turn that ends in a stop token. If it returns a Reply, the answer goes on after that.
    /// Replies are waited for only once nothing else can run, so their timing changes no batch.
    std::function<Reply(int64_t number, TokenSpan turn)> on_turn{};
  };

  void operator()(std::span<const Prompt> prompts, const Listener& listener) const;

  /// A collective, in which the ranks split the prompts. Every rank gets each prompt's samples, or none for a
  /// prompt that was abandoned. A rank that runs out of memory halves its batch. Any other RunError is thrown
  /// on every rank. With `may_stop`, a request to stop abandons the remaining prompts.
  [[nodiscard]] std::vector<std::vector<Generation>> on_ranks(std::span<const Prompt> prompts, Group& group,
                                                              bool may_stop) const;

  const Decoder& decoder;
  const Tokenizer& tokenizer;
  Tokens stop_tokens;
  /// The memory available beside the weights. The batch shrinks to fit it, down to one answer.
  int64_t bytes;
  Sampling sampling{};
  int64_t samples = 1;
  int64_t batch_size = default_batch_size(decoder.backend().on_gpu());
  /// Whether the tokens that all the prompts start with, such as a system prompt, run once. By default they
  /// do where that changes no bit of an answer.
  bool shares_common_prefix = decoder.decodes_any_cut_alike();
  /// Runs each wait for replies, which may be long.
  std::function<void(const std::function<void()>&)> run_wait = [](const std::function<void()>& wait) {
    wait();
  };
};

}  // namespace prefopt
