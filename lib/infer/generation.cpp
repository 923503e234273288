#include "infer/generation.h"

#include <ATen/Parallel.h>

#include <numeric>
#include <unordered_map>

#include "base/hash.h"
#include "base/stopwatch.h"
#include "base/unicode.h"

namespace prefopt {
namespace {

constexpr int64_t kPieceTokens = DecodingBytes::kPieceTokens;

/// An answer's last token is never run, so it needs no row.
int64_t rows_of_answer(const Prompt& prompt) { return prompt.max_tokens - 1; }

/// How many answers run at once, and the rows of their KV cache.
struct Capacity {
  Capacity(const Generator& generator, std::span<const Prompt> prompts) {
    int64_t longest = 0;
    int64_t all_rows = 0;
    for (const Prompt& prompt : prompts) {
      longest = std::max(longest, std::ssize(prompt.tokens) + rows_of_answer(prompt));
      all_rows += std::ssize(prompt.tokens) + generator.samples * rows_of_answer(prompt);
    }
    answers = std::min(generator.batch_size, std::ssize(prompts) * generator.samples);
    const DecodingBytes bytes = generator.decoder.decoding_bytes(answers + kPieceTokens);
    const int64_t room = generator.bytes - bytes.scratch - longest * bytes.per_key;
    // An answer and its prompt each have a state and logits. Together those get up to half of the room.
    answers = std::clamp<int64_t>(room / (4 * bytes.per_text), 1, answers);
    const int64_t affordable = (room - 2 * answers * bytes.per_text) / std::max<int64_t>(bytes.per_row, 1);
    rows = std::max(longest, std::min({affordable, all_rows, answers * longest}));
  }

  int64_t answers;
  int64_t rows;
};

/// One call of a Generator.
class Scheduler {
 public:
  Scheduler(const Generator& generator, std::span<const Prompt> prompts, const Generator::Listener& listener)
      : generator_(generator),
        prompts_(prompts),
        listener_(listener),
        capacity_(generator, prompts),
        cache_{capacity_.rows},
        free_rows_(capacity_.rows) {
    std::iota(free_rows_.rbegin(), free_rows_.rend(), 0);
  }

  void run() {
    for (admit(); !answers_.empty(); admit()) {
      if (listener_.is_interrupted && listener_.is_interrupted()) return;
      run_pass();
      pick_tokens();
      report_and_retire();
    }
  }

 private:
  struct OpenPrompt {
    Prompt stated;
    DecodedText text;
    int64_t unfinished;   ///< its samples that have not ended
    at::Tensor logits{};  ///< of the first token of its answers, once all of it has run
  };
  struct OpenAnswer {
    int64_t number;
    std::shared_ptr<OpenPrompt> prompt;
    std::vector<int64_t> rows;
    TokenPicker picker;
    DecodedText text{};
    at::Tensor logits{};  ///< of its next token
    Generation made{};
    Stopwatch stopwatch{};
  };

  std::vector<int64_t> take_rows(int64_t count) {
    std::vector<int64_t> rows(free_rows_.rbegin(), free_rows_.rbegin() + count);
    free_rows_.resize(free_rows_.size() - count);
    return rows;
  }
  void give_back(const std::vector<int64_t>& rows) {
    free_rows_.insert(free_rows_.end(), rows.rbegin(), rows.rend());
  }

  /// Starts the next answers. Each gets all the rows that it could need, so none is ever put back.
  void admit() {
    const int64_t samples = generator_.samples;
    for (; next_ < std::ssize(prompts_) * samples && std::ssize(answers_) < capacity_.answers; ++next_) {
      const Prompt& prompt = prompts_[next_ / samples];
      const int64_t sample = next_ % samples;
      if (std::ssize(free_rows_) < rows_of_answer(prompt) + (sample == 0 ? std::ssize(prompt.tokens) : 0))
        return;
      if (sample == 0)
        newest_ =
            std::make_shared<OpenPrompt>(OpenPrompt{prompt, {take_rows(std::ssize(prompt.tokens))}, samples});
      const std::array key{fingerprint(std::as_bytes(prompt.tokens)), prompt.repeat,
                           static_cast<uint64_t>(sample)};
      answers_.push_back({next_,
                          newest_,
                          take_rows(rows_of_answer(prompt)),
                          {generator_.sampling, fingerprint(std::as_bytes(std::span(key)))}});
    }
  }

  /// Runs the last token of each answer that has begun, and the next pieces of the waiting prompts. A prompt
  /// is cut at the same places in every batch.
  void run_pass() {
    std::vector<Decoder::Continuation> texts;
    std::vector<at::Tensor*> logits;  // null for a prompt's piece that is not its last
    int64_t room = kPieceTokens;
    for (const OpenPrompt* previous = nullptr; OpenAnswer& answer : answers_) {
      OpenPrompt& prompt = *answer.prompt;
      if (!answer.made.tokens.empty()) {
        texts.push_back({&answer.text, std::span(answer.made.tokens).last(1)});
        logits.push_back(&answer.logits);
      }
      if (std::exchange(previous, &prompt) == &prompt || prompt.logits.defined()) continue;
      const TokenSpan left = prompt.stated.tokens.subspan(prompt.text.length);
      const int64_t count = std::min(std::ssize(left), kPieceTokens);
      if (count > room) continue;
      room -= count;
      texts.push_back({&prompt.text, left.first(count)});
      logits.push_back(count == std::ssize(left) ? &prompt.logits : nullptr);
    }
    if (texts.empty()) return;
    const at::Tensor all = generator_.decoder.next_logits(texts, cache_).to(at::kCPU, at::kFloat);
    for (int64_t index = 0; index < std::ssize(texts); ++index) {
      // A prompt keeps its logits for long, and must not keep the whole pass's.
      const bool is_prompt = logits[index] != nullptr && !logits[index]->defined();
      if (logits[index] != nullptr) *logits[index] = is_prompt ? all[index].clone() : all[index];
    }
  }

  void pick_tokens() {
    for (OpenAnswer& answer : answers_) {
      if (answer.logits.defined() || !answer.prompt->logits.defined()) continue;
      answer.text = answer.prompt->text;
      answer.text.places.insert(answer.text.places.end(), answer.rows.begin(), answer.rows.end());
      answer.logits = answer.prompt->logits;
    }
    at::parallel_for(0, std::ssize(answers_), 1, [&](int64_t begin, int64_t end) {
      for (OpenAnswer& answer : std::span(answers_).subspan(begin, end - begin)) {
        if (!answer.logits.defined()) continue;
        answer.made.tokens.push_back(answer.picker.pick(
            {answer.logits.data_ptr<float>(), static_cast<size_t>(answer.logits.numel())}));
      }
    });
  }

  void report_and_retire() {
    for (OpenAnswer& answer : std::exchange(answers_, {})) {
      Generation& made = answer.made;
      const TokenSpan tokens = made.tokens;
      made.has_stopped = !tokens.empty() && std::ranges::count(generator_.stop_tokens, tokens.back()) > 0;
      if (!tokens.empty() && !made.has_stopped && listener_.on_token)
        listener_.on_token(answer.number, tokens.back());
      if (!made.has_stopped && std::ssize(tokens) < answer.prompt->stated.max_tokens) {
        answers_.push_back(std::move(answer));
        continue;
      }
      give_back(answer.rows);
      if (--answer.prompt->unfinished == 0) give_back(answer.prompt->text.places);
      made.text =
          to_utf8(generator_.tokenizer.decode(tokens.first(tokens.size() - (made.has_stopped ? 1 : 0))));
      listener_.on_answer(answer.number, std::move(made), answer.stopwatch.seconds());
    }
  }

  const Generator& generator_;
  std::span<const Prompt> prompts_;
  const Generator::Listener& listener_;
  Capacity capacity_;
  KvCache cache_;
  std::vector<int64_t> free_rows_;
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
