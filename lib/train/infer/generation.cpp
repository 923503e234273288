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

/// The tokens that all the prompts start with, if they are worth a pass. Each prompt keeps a token of its
/// own.
TokenSpan common_prefix(std::span<const Prompt> prompts) {
  constexpr size_t kLeastTokens = 16;
  TokenSpan common = prompts[0].tokens;
  for (const Prompt& prompt : prompts)
    common = common.first(std::ranges::mismatch(common, prompt.tokens.first(prompt.tokens.size() - 1)).in1 -
                          common.begin());
  return prompts.size() > 1 && common.size() >= kLeastTokens ? common : TokenSpan();
}

/// The limits of one call: the concurrent answers, the KV cache's rows, and the prompt tokens in a pass.
struct Capacity {
  Capacity(const Generator& generator, std::span<const Prompt> prompts, int64_t common_tokens) {
    const bool takes_cuda_kernels = generator.decoder.backend().kernels == ops::Kernels::cuda;
    piece_tokens = DecodingBytes::piece_tokens(takes_cuda_kernels);
    int64_t all_rows = common_tokens, all_prompts = 0;
    for (const Prompt& prompt : prompts) {
      const int64_t length = std::ssize(prompt.tokens);
      longest = std::max(longest, length + rows_of_answer(prompt));
      all_rows += length - common_tokens + generator.samples * rows_of_answer(prompt);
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
    states = answers + std::min(answers, std::ssize(prompts)) + (common_tokens > 0 ? 1 : 0);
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
        common_tokens_(generator.shares_common_prefix ? common_prefix(prompts) : TokenSpan()),
        capacity_(generator, prompts, std::ssize(common_tokens_)),
        cache_{capacity_.rows, capacity_.states},
        free_rows_(capacity_.rows),
        free_states_(capacity_.states) {}

  void run() {
    run_common_prefix();
    for (admit(); !answers_.empty(); admit()) {
      if (listener_.is_interrupted && listener_.is_interrupted()) return;
      if (std::ranges::all_of(answers_, [](const OpenAnswer& answer) { return answer.reply != nullptr; }))
        generator_.run_wait([this] { take_replies(); });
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
    size_t turn_start = 0;     ///< the index in `made` of the current turn's first token
    Generator::Reply reply{};  ///< set while the answer waits for one
    bool is_cut_off = false;   ///< set if a reply did not fit
    bool has_new_token = false;

    /// The tokens that the next pass has to run: the last one, and any reply after it.
    [[nodiscard]] TokenSpan unread() const {
      if (made.tokens.empty() || reply || is_cut_off) return {};
      return TokenSpan(made.tokens).subspan(text.length - prompt->request.tokens.size());
    }
  };

  void run_common_prefix() {
    if (common_tokens_.empty()) return;
    common_ = {free_rows_.take(std::ssize(common_tokens_)), free_states_.take(1)[0]};
    for (TokenSpan left = common_tokens_; !left.empty(); left = common_tokens_.subspan(common_.length)) {
      const std::array piece{
          Continuation{&common_, left.first(std::min(std::ssize(left), capacity_.piece_tokens))}};
      static_cast<void>(generator_.decoder.next_logits(piece, cache_));
    }
  }

  /// Forks a text, with these rows for its later tokens.
  static DecodedText fork(DecodedText text, const std::vector<int64_t>& rows, int64_t state) {
    text.places.insert(text.places.end(), rows.begin(), rows.end());
    text.own_state = state;
    return text;
  }

  [[nodiscard]] int64_t own_rows_of(const Prompt& prompt) const {
    return std::ssize(prompt.tokens) - std::ssize(common_tokens_);
  }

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
                   fork(common_, free_rows_.take(own_rows_of(prompt)), free_states_.take(1)[0]),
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
      if (free_rows_.count() < rows_of_answer(prompt) + (is_first ? own_rows_of(prompt) : 0)) return;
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
    // Adds the next piece of a text if there is room for it. Returns whether that was all of `left`.
    const auto add_piece = [&](DecodedText& text, TokenSpan left, bool is_free) {
      const int64_t count = std::min(std::ssize(left), capacity_.piece_tokens);
      if (count == 0 || (!is_free && (count > room || text.length + count > room_for_keys))) return false;
      room -= is_free ? 0 : count;
      room_for_keys -= is_free ? 0 : text.length + count;
      texts.push_back({&text, left.first(count)});
      return count == std::ssize(left);
    };
    for (const OpenPrompt* previous = nullptr; OpenAnswer& answer : answers_) {
      OpenPrompt& prompt = *answer.prompt;
      answer.has_new_token = add_piece(answer.text, answer.unread(), answer.unread().size() == 1);
      if (answer.has_new_token) draw_for(answer.made, prompt.randoms[answer.number % generator_.samples]);
      if (std::exchange(previous, &prompt) == &prompt || !prompt.first_tokens.empty()) continue;
      if (!add_piece(prompt.text, prompt.request.tokens.subspan(prompt.text.length), false)) continue;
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
      answer.text = fork(prompt.text, answer.rows, answer.state);
      answer.has_new_token = true;
      answer.made = std::move(prompt.first_tokens[answer.number % generator_.samples]);
    }
  }

  void take_replies() {
    for (OpenAnswer& answer : answers_) {
      Generation& made = answer.made;
      const Tokens reply =
          std::exchange(answer.reply, {})(answer.prompt->request.max_tokens - std::ssize(made.tokens) - 1);
      answer.is_cut_off = reply.empty();
      made.has_stopped = false;
      made.weights.resize(made.tokens.size(), 1);
      made.tokens.insert(made.tokens.end(), reply.begin(), reply.end());
      made.weights.resize(made.tokens.size(), 0);
      made.log_probs.resize(made.tokens.size(), 0);
      if (!answer.is_cut_off) answer.turn_start = made.tokens.size();
    }
  }

  /// Tells the listener of an answer's new token. Returns whether that ends the answer.
  bool report_token(OpenAnswer& answer) const {
    Generation& made = answer.made;
    made.has_stopped = std::ranges::count(generator_.stop_tokens, made.tokens.back()) > 0;
    if (!made.has_stopped && listener_.on_token) listener_.on_token(answer.number, made.tokens.back());
    if (made.has_stopped && listener_.on_turn)
      answer.reply = listener_.on_turn(answer.number, TokenSpan(made.tokens).subspan(answer.turn_start));
    return !answer.reply &&
           (made.has_stopped || std::ssize(made.tokens) == answer.prompt->request.max_tokens);
  }

  [[nodiscard]] std::string text_of(const Prompt& prompt, TokenSpan turn) const {
    if (std::ranges::count(generator_.stop_tokens, turn.back()) > 0) turn = turn.first(turn.size() - 1);
    return to_utf8(prompt.is_chat ? generator_.tokenizer.decode_turn(turn)
                                  : generator_.tokenizer.decode(turn));
  }

  void report_and_retire() {
    for (OpenAnswer& answer : std::exchange(answers_, {})) {
      if (!answer.is_cut_off && !(answer.has_new_token && report_token(answer))) {
        answers_.push_back(std::move(answer));
        continue;
      }
      OpenPrompt& prompt = *answer.prompt;
      free_rows_.give_back(answer.rows);
      free_states_.give_back({answer.state});
      if (--prompt.unfinished == 0) {
        free_rows_.give_back({prompt.text.places.begin() + common_.length, prompt.text.places.end()});
        free_states_.give_back({prompt.text.own_state});
      }
      Generation& made = answer.made;
      if (!made.weights.empty()) made.weights.resize(made.tokens.size(), 1);
      made.text = text_of(prompt.request, TokenSpan(made.tokens).subspan(answer.turn_start));
      listener_.on_answer(answer.number, std::move(made), answer.stopwatch.seconds());
    }
  }

  const Generator& generator_;
  std::span<const Prompt> prompts_;
  const Generator::Listener& listener_;
  TokenSpan common_tokens_;
  DecodedText common_;  ///< the text of `common_tokens_`, which every prompt forks from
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
