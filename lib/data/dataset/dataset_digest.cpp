// Dataset::digest(). Checkpoints store it, so its fields and their order must never change.

#include <numeric>

#include "base/os/files.h"
#include "data/dataset/dataset.h"

namespace prefopt {
namespace {

/// Adds a row's number and lengths to the digest. `lengths` has the length of each answer.
void add_row(Digest& digest, int64_t row, size_t prompt_length, std::span<const int64_t> lengths) {
  digest.add_field(fmt::format("{} {} {} {}", row, prompt_length, lengths[0],
                               std::reduce(lengths.begin(), lengths.end())));
  for (size_t index = 2; index < lengths.size(); ++index) digest.add_field(std::to_string(lengths[index]));
}

void add_facts(Digest& digest, const RowFacts& facts) {
  if (facts.weight != 1 || facts.margin != 0)
    digest.add_field(fmt::format("{} {}", facts.weight, facts.margin));
}

void add_examples(Digest& digest, std::span<const Example> examples, bool has_units) {
  digest.add_field(std::to_string(examples.size()));
  for (std::vector<int64_t> lengths; const Example& example : examples) {
    lengths.clear();
    for (const Answer& answer : example.answers) lengths.push_back(std::ssize(answer));
    add_row(digest, example.row, example.prompt.size(), lengths);
    if (has_units) digest.add_field(std::to_string(example.unit));
    add_facts(digest, example.facts);
    const bool is_pair = example.answers.size() == 2 && !example.facts.is_list;
    for (const Answer& answer : example.answers) {
      if (!answer.weights.empty() || answer.continues)
        digest.add_field(fmt::format("{}{}", answer.continues, bytes_in(answer.weights)));
      if (!is_pair && answer.label != 1) digest.add_field(fmt::format("{}", answer.label));
    }
  }
}

/// Adds each prompt as an example whose answers have `max_tokens` tokens and the label 0.
void add_prompts(Digest& digest, std::span<const OnlinePrompt> prompts, int64_t answers) {
  digest.add_field(std::to_string(prompts.size()));
  for (const OnlinePrompt& prompt : prompts) {
    const RowFacts& facts = prompt.stated.row.facts;
    add_row(digest, prompt.row, prompt.tokens.size(), std::vector(answers, prompt.max_tokens));
    add_facts(digest, facts);
    for (int64_t index = 0; index < answers && (answers != 2 || facts.is_list); ++index)
      digest.add_field("0");
  }
}

}  // namespace

std::string Dataset::digest() const {
  Digest digest;
  for (const SplitReport::Part& part : train_report.parts) digest.add_field(part.token_digest);
  for (size_t index = 0; eval_report && index < eval_report->parts.size(); ++index)
    digest.add_field(eval_report->parts[index].token_digest);
  prompts.empty() ? add_examples(digest, train, units > 0) : add_prompts(digest, prompts, answers_per_prompt);
  std::vector<Example> held_out;
  std::ranges::merge(eval, leaked, std::back_inserter(held_out), {}, &Example::row, &Example::row);
  add_examples(digest, held_out, units > 0);
  if (!eval_prompts.empty()) add_prompts(digest, eval_prompts, answers_per_prompt);
  return digest.hex();
}

}  // namespace prefopt
