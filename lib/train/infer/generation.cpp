#include "train/infer/generation.h"

#include <numeric>
#include <unordered_map>

#include "base/crypto/hash.h"
#include "base/random.h"
#include "base/stopwatch.h"
#include "base/text/unicode.h"
#include "model/ops/head/sampling.h"

namespace prefopt {
namespace {

/// The KV cache rows that an answer may need. Its last token is never run, so that takes no row.
int64_t rows_of_answer(const Prompt& prompt) { return prompt.max_tokens - 1; }

/// The limits of one call: the concurrent answers, the KV cache's rows, and the prompt tokens in a pass.
struct Capacity {
  Capacity(const Generator& generator, std::span<const Prompt> prompts) {
    const bool takes_cuda_kernels = generator.decoder.backend().kernels == ops::Kernels::cuda;
    piece_tokens = DecodingBytes::piece_tokens(takes_cuda_kernels);
    int64_t all_rows = 0, all_prompts = 0;
    for (const Prompt& prompt : prompts) {
      const int64_t length = std::ssize(prompt.tokens);
      longest = std::max(longest, length + rows_of_answer(prompt));
      all_rows += length + generator.samples * rows_of_answer(prompt);
      all_prompts += length;
    }
    answers = std::min(generator.batch_size, std::ssize(prompts) * generator.samples);
    // A GPU takes all waiting prompts at once, as far as their scratch fits a quarter of the memory.
    constexpr int64_t kMostPromptTokens = 65'536;
    const int64_t least = std::min(piece_tokens, longest);
    prompt_tokens = takes_cuda_kernels ? std::clamp(all_prompts, least, kMostPromptTokens) : piece_tokens;
    const auto bytes_of_pass = [&] { return generator.decoder.decoding_bytes(answers + prompt_tokens); };
    while (takes_cuda_kernels && prompt_tokens > least && bytes_of_pass().scratch > generator.bytes / 4)
      prompt_tokens = std::max(prompt_tokens / 2, least);

    const DecodingBytes bytes = bytes_of_pass();
    const int64_t room = generator.bytes - bytes.scratch - longest * bytes.per_key;
    // An answer and its prompt each have a state and logits. Together those get up to half of the room.
    answers = std::clamp<int64_t>(room / (4 * bytes.per_text), 1, answers);
    const int64_t affordable = (room - 2 * answers * bytes.per_text) / std::max<int64_t>(bytes.per_row, 1);
    rows = std::max(longest, std::min({affordable, all_rows, answers * longest}));
    states = answers + std::min(answers, std::ssize(prompts));
  }

  int64_t longest = 0;  ///< the rows of the longest text
  int64_t piece_tokens;
  int64_t prompt_tokens;
  int64_t answers;
  int64_t rows;
  int64_t states;
};

/// The unused rows of a cache.
class FreeRows {
 public:
  explicit FreeRows(int64_t count) : rows_(count) { std::iota(rows_.rbegin(), rows_.rend(), 0); }

  [[nodiscard]] int64_t count() const { return std::ssize(rows_); }
  std::vector<int64_t> take(int64_t count) {
    std::vector<int64_t> taken(rows_.rbegin(), rows_.rbegin() + count);
    rows_.resize(rows_.size() - count);
    return taken;
  }
  void give_back(const std::vector<int64_t>& rows) { rows_.insert(rows_.end(), rows.rbegin(), rows.rend()); }

 private:
  std::vector<int64_t> rows_;
};

/// One call of a Generator.
class Scheduler {
 public:
  Scheduler(const Generator& generator, std::span<const Prompt> prompts, const Generator::Listener& listener)
      : generator_(generator),
        prompts_(prompts),
        listener_(listener),
        capacity_(generator, prompts),
        cache_{capacity_.rows, capacity_.states},
        free_rows_(capacity_.rows),
        free_states_(capacity_.states) {}

  void run() {
    for (admit(); !answers_.empty(); admit()) {
      if (listener_.is_interrupted && listener_.is_interrupted()) return;
      run_pass();
      begin_answers();
      report_and_retire();
    }
  }

 private:
  struct OpenPrompt {
    Prompt request;
    DecodedText text;
    int64_t unfinished;           ///< its samples that have not ended
    std::vector<Random> randoms;  ///< one for each sample
    /// Each sample's first token, drawn once the whole prompt has run, so that its logits need not be kept.
    std::vector<Generation> first_tokens;
  };
  struct OpenAnswer {
    int64_t number;
    std::shared_ptr<OpenPrompt> prompt;
    std::vector<int64_t> rows;
    int64_t state;
    DecodedText text{};
    Generation made{};
    Stopwatch stopwatch{};
  };

  std::shared_ptr<OpenPrompt> open_prompt(const Prompt& prompt) {
    const uint64_t prompt_hash = fingerprint(std::as_bytes(prompt.tokens));
    std::vector<Random> randoms;
    for (int64_t sample = 0; sample < generator_.samples; ++sample) {
      const std::array key{prompt_hash, prompt.repeat, static_cast<uint64_t>(sample)};
      randoms.emplace_back(generator_.sampling.seed,
                           Random::kDecoding + fingerprint(std::as_bytes(std::span(key))) % Random::kRange);
    }
    return std::make_shared<OpenPrompt>(
        OpenPrompt{prompt,
                   {free_rows_.take(std::ssize(prompt.tokens)), free_states_.take(1)[0]},
                   generator_.samples,
                   std::move(randoms),
                   {}});
  }

  /// Starts the next answers. Each reserves all the rows that it could need, so none is ever preempted.
  void admit() {
    const int64_t samples = generator_.samples;
    for (; next_ < std::ssize(prompts_) * samples && std::ssize(answers_) < capacity_.answers; ++next_) {
      const Prompt& prompt = prompts_[next_ / samples];
      const bool is_first = next_ % samples == 0;
      if (free_rows_.count() < rows_of_answer(prompt) + (is_first ? std::ssize(prompt.tokens) : 0)) return;
      if (is_first) newest_ = open_prompt(prompt);
      answers_.push_back({next_, newest_, free_rows_.take(rows_of_answer(prompt)), free_states_.take(1)[0]});
    }
  }

  /// Runs the last token of each answer that has begun, and the next pieces of the waiting prompts, and picks
  /// the tokens that follow. A prompt is cut at the same places in every batch.
  void run_pass() {
    std::vector<Continuation> texts;
    std::vector<ops::Draw> draws;
    std::vector<Generation*> outputs;
    const auto draw_for = [&](Generation& made, Random& random) {
      draws.push_back({std::ssize(texts) - 1, random.uniform()});
      outputs.push_back(&made);
    };
    int64_t room = capacity_.prompt_tokens, room_for_keys = room + capacity_.longest;
    for (const OpenPrompt* previous = nullptr; OpenAnswer& answer : answers_) {
      OpenPrompt& prompt = *answer.prompt;
      if (!answer.made.tokens.empty()) {
        texts.push_back({&answer.text, std::span(answer.made.tokens).last(1)});
        draw_for(answer.made, prompt.randoms[answer.number % generator_.samples]);
      }
      if (std::exchange(previous, &prompt) == &prompt || !prompt.first_tokens.empty()) continue;
      const TokenSpan left = prompt.request.tokens.subspan(prompt.text.length);
      const int64_t count = std::min(std::ssize(left), capacity_.piece_tokens);
      if (count > room || prompt.text.length + count > room_for_keys) continue;
      room -= count;
      room_for_keys -= prompt.text.length + count;
      texts.push_back({&prompt.text, left.first(count)});
      if (count < std::ssize(left)) continue;
      prompt.first_tokens.resize(generator_.samples);
      for (size_t sample = 0; Generation& first_token : prompt.first_tokens)
        draw_for(first_token, prompt.randoms[sample++]);
    }
    if (!texts.empty()) pick(generator_.decoder.next_logits(texts, cache_), draws, outputs);
  }

  void pick(const at::Tensor& logits, const std::vector<ops::Draw>& draws,
            std::span<Generation* const> outputs) const {
    if (draws.empty()) return;
    const Sampling& sampling = generator_.sampling;
    for (size_t index = 0;
         const auto [id, log_prob] : ops::pick_tokens(generator_.decoder.backend().kernels, logits, draws,
                                                      sampling.temperature, sampling.top_p)) {
      if (std::isnan(log_prob))
        throw RunError("the model's logits are not finite; its training may have diverged");
      outputs[index]->tokens.push_back(id);
      outputs[index++]->log_probs.push_back(log_prob);
    }
  }

  /// Gives their first tokens to the answers whose prompts have run.
  void begin_answers() {
    for (OpenAnswer& answer : answers_) {
      OpenPrompt& prompt = *answer.prompt;
      if (!answer.made.tokens.empty() || prompt.first_tokens.empty()) continue;
      answer.text = prompt.text;
      answer.text.places.insert(answer.text.places.end(), answer.rows.begin(), answer.rows.end());
      answer.text.own_state = answer.state;
      answer.made = std::move(prompt.first_tokens[answer.number % generator_.samples]);
    }
  }

  void report_and_retire() {
    for (OpenAnswer& answer : std::exchange(answers_, {})) {
      Generation& made = answer.made;
      const TokenSpan tokens = made.tokens;
      made.has_stopped = !tokens.empty() && std::ranges::count(generator_.stop_tokens, tokens.back()) > 0;
      if (!tokens.empty() && !made.has_stopped && listener_.on_token)
        listener_.on_token(answer.number, tokens.back());
      if (!made.has_stopped && std::ssize(tokens) < answer.prompt->request.max_tokens) {
        answers_.push_back(std::move(answer));
        continue;
      }
      const bool is_chat = answer.prompt->request.is_chat;
      free_rows_.give_back(answer.rows);
      free_states_.give_back({answer.state});
      if (--answer.prompt->unfinished == 0) {
        free_rows_.give_back(answer.prompt->text.places);
        free_states_.give_back({answer.prompt->text.own_state});
      }
      const TokenSpan content = tokens.first(tokens.size() - (made.has_stopped ? 1 : 0));
      made.text =
          to_utf8(is_chat ? generator_.tokenizer.decode_turn(content) : generator_.tokenizer.decode(content));
      listener_.on_answer(answer.number, std::move(made), answer.stopwatch.seconds());
    }
  }

  const Generator& generator_;
  std::span<const Prompt> prompts_;
  const Generator::Listener& listener_;
  Capacity capacity_;
  DecodingCache cache_;
  FreeRows free_rows_;
  FreeRows free_states_;
  std::vector<OpenAnswer> answers_;  ///< in the order of their numbers
  std::shared_ptr<OpenPrompt> newest_;
  int64_t next_ = 0;
};

}  // namespace

void count_repeats(std::span<Prompt> prompts) {
  std::unordered_map<uint64_t, uint64_t> counts;
  for (Prompt& prompt : prompts) prompt.repeat = counts[fingerprint(std::as_bytes(prompt.tokens))]++;
}

void Generator::operator()(std::span<const Prompt> prompts, const Listener& listener) const {
  if (!prompts.empty()) Scheduler(*this, prompts, listener).run();
}

}  // namespace prefopt
