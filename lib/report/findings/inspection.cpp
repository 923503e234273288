#include "report/findings/inspection.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/arithmetic.h"
#include "base/os/machine.h"
#include "base/text/unicode.h"
#include "data/dataset/duplicates.h"

namespace prefopt {
namespace {

constexpr std::array kAnswerNames{"chosen", "rejected"};

std::string name_of_answer(const Example& example, size_t index, double label, const Algorithm& algorithm) {
  if (algorithm.needs == Needs::thumbs) return label > 0 ? "thumbs-up" : "thumbs-down";
  return example.facts.is_list ? fmt::format("answer {} with a score of {}", index + 1, label)
                               : kAnswerNames.at(index);
}

/// Decodes a prompt and one part of an answer. Scored spans are in brackets, with any weight other than 1.
std::string bracketed(const Example& example, const Answer& part, const Tokenizer& tokenizer,
                      bool prompt_scored) {
  Tokens tokens(example.prompt.begin(), example.prompt.end());
  std::vector<float> weights(tokens.size(), prompt_scored ? 1 : 0);
  if (!weights.empty()) weights[0] = 0;
  tokens.insert(tokens.end(), part.begin(), part.end());
  weights.insert(weights.end(), part.weights.begin(), part.weights.end());
  weights.resize(tokens.size(), 1);
  std::string text;
  for (size_t begin = 0, end = 0; begin < tokens.size(); begin = end) {
    while (end < tokens.size() && weights[end] == weights[begin]) ++end;
    const std::string stretch = printable(tokenizer.decode(std::span(tokens).subspan(begin, end - begin)));
    text += weights[begin] == 0 ? stretch
                                : fmt::format("⟦{}⟧{}", stretch,
                                              weights[begin] == 1 ? "" : fmt::format("×{}", weights[begin]));
  }
  return text;
}

void print_example(std::ostream& out, const Example& example, const Tokenizer& tokenizer,
                   const Algorithm& algorithm, bool prompt_scored) {
  std::string facts = example.facts.weight == 1 ? "" : fmt::format(", weight {}", example.facts.weight);
  if (example.facts.margin != 0) facts += fmt::format(", margin {}", example.facts.margin);
  for (size_t index = 0; const std::span<const Answer> parts : example.whole_answers()) {
    for (const Answer& part : parts) {
      out << fmt::format("--- row {}, {}{}{}: {} prompt tokens, {} answer tokens ---\n{}\n\n", example.row,
                         name_of_answer(example, index, part.label, algorithm),
                         part.continues ? ", a later turn" : "", facts, example.prompt.size(), part.size(),
                         bracketed(example, part, tokenizer, prompt_scored && index == 0 && !part.continues));
    }
    ++index;
  }
}

/// Adds an answer's ids to a line, with any weights and later parts. With `is_list`, each goes into a list.
void add_ids(Json& line, const std::string& name, std::span<const Answer> parts, bool is_list,
             bool has_marks) {
  const auto put = [&](const char* ending, Json value) {
    if (is_list)
      line[name + ending].push_back(std::move(value));
    else
      line[name + ending] = std::move(value);
  };
  put("_ids", TokenSpan(parts[0]));
  if (!has_marks) return;
  put("_weights", parts[0].weights);
  Json later_parts = Json::array();
  for (const Answer& part : parts.subspan(1))
    later_parts.push_back({{"ids", TokenSpan(part)}, {"weights", part.weights}});
  put("_parts", std::move(later_parts));
}

void print_lengths(std::ostream& out, const std::vector<Example>& examples) {
  const auto print = [&](const char* name, const std::function<int64_t(const Example&)>& length) {
    std::vector<int64_t> lengths;
    std::ranges::transform(examples, std::back_inserter(lengths), length);
    std::ranges::sort(lengths);
    out << fmt::format("{:<16}{:>8}", name, lengths.front());
    for (const int64_t percent : {50, 90, 99, 100}) {
      out << fmt::format("{:>8}", lengths[divide_up(percent * std::ssize(lengths), 100) - 1]);
    }
    out << '\n';
  };
  out << fmt::format("{:<16}{:>8}{:>8}{:>8}{:>8}{:>8}\n", "tokens", "min", "p50", "p90", "p99", "max");
  print("prompt", [](const Example& example) { return std::ssize(example.prompt); });
  const auto length_of = [](std::span<const Answer> parts) { return std::ssize(parts.back()); };
  const bool has_several = std::ranges::any_of(
      examples, [](const Example& example) { return example.whole_answers().size() > 1; });
  print(kAnswerNames[0], [&](const Example& example) { return length_of(example.whole_answers().front()); });
  if (has_several)
    print(kAnswerNames[1], [&](const Example& example) { return length_of(example.whole_answers().back()); });
  print("prompt + answer", std::mem_fn(&Example::longest_text));
}

}  // namespace

void print_prompts(std::ostream& out, const Dataset& data, const Tokenizer& tokenizer, size_t rows) {
  for (const OnlinePrompt& prompt : std::span(data.prompts).first(std::min(rows, data.prompts.size()))) {
    out << fmt::format("--- row {}: {} prompt tokens, and room for {} answer tokens ---\n{}\n\n", prompt.row,
                       prompt.tokens.size(), prompt.max_tokens, printable(tokenizer.decode(prompt.tokens)));
  }
  out << printable(data.describe(true)) << '\n';
}

void print_inspection(std::ostream& out, const Dataset& data, const Tokenizer& tokenizer, size_t rows,
                      const Algorithm& algorithm, bool prompt_scored) {
  if (rows > 0)
    out << (algorithm.has_reward_head
                ? "The answer is between ⟦ and ⟧, and its reward is read at its end.\n\n"
                : "The loss scores the text between ⟦ and ⟧.\n\n");
  for (const Example& example : std::span(data.train).first(std::min(rows, data.train.size()))) {
    print_example(out, example, tokenizer, algorithm, prompt_scored);
  }
  print_lengths(out, data.train);
  out << '\n' << printable(data.describe(true)) << '\n';
}

void print_near_copies(std::ostream& out, const Dataset& data) {
  constexpr size_t kMostShown = 5;
  const std::vector<NearCopy> near = find_near_copies(data, usable_cores());
  if (near.empty()) return;
  std::vector<std::string> shown;
  for (const auto& [row, original] : std::span(near).first(std::min(near.size(), kMostShown)))
    shown.push_back(fmt::format("row {} of row {}", row, original));
  out << fmt::format("near-copies: {} of the training rows, which are kept: {}{}\n", near.size(),
                     fmt::join(shown, ", "), near.size() > kMostShown ? ", ..." : "");
}

Json as_token_ids(const Example& example, const Algorithm& algorithm) {
  Json line{{"prompt_ids", example.prompt}};
  const auto answers = example.whole_answers();
  const bool has_marks = std::ranges::any_of(
      example.answers, [](const Answer& part) { return part.continues || !part.weights.empty(); });
  // A list of two is a pair as well.
  for (size_t side = 0; side < answers.size() && answers.size() <= 2; ++side)
    add_ids(line, kAnswerNames.at(side), answers[side], false, has_marks);
  if (algorithm.needs == Needs::best_answer) line["rejected_ids"] = Json::array();
  if (algorithm.needs == Needs::thumbs) line["label"] = example.answers[0].label > 0;
  for (size_t index = 0; index < answers.size() && example.facts.is_list; ++index) {
    add_ids(line, "answer", answers[index], true, has_marks);
    line["scores"].push_back(answers[index][0].label);
  }
  return line;
}

void add_row_facts(Json& line, const RowFacts& facts) {
  if (facts.weight != 1) line["weight"] = facts.weight;
  if (facts.margin != 0) line["margin"] = facts.margin;
}

void print_token_ids(std::ostream& out, const Dataset& data, const Algorithm& algorithm) {
  for (const OnlinePrompt& prompt : data.prompts)
    out << Json{{"row", prompt.row}, {"prompt_ids", prompt.tokens}}.dump() << '\n';
  for (const Example& example : data.train) {
    Json line{{"row", example.row}};
    line.update(as_token_ids(example, algorithm));
    add_row_facts(line, example.facts);
    out << line.dump() << '\n';
  }
}

}  // namespace prefopt
