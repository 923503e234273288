#include "report/inspection.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/arithmetic.h"
#include "base/unicode.h"

namespace prefopt {
namespace {

constexpr std::array kAnswerNames{"chosen", "rejected"};

void print_example(std::ostream& out, const Example& example, const Tokenizer& tokenizer,
                   bool prompt_scored) {
  const std::span<const Token> prompt = example.prompt;
  for (size_t index = 0; index < example.answers.size(); ++index) {
    const size_t unscored = prompt_scored && index == 0 ? 1 : prompt.size();
    out << fmt::format(
        "--- row {}, {}: {} prompt tokens, {} answer tokens ---\n{}⟦{}⟧\n\n", example.row,
        kAnswerNames.at(index), prompt.size(), example.answers[index].size(),
        printable(tokenizer.decode(prompt.first(unscored))),
        printable(tokenizer.decode(prompt.subspan(unscored)) + tokenizer.decode(example.answers[index])));
  }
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
  for (int64_t index = 0, count = most_answers(examples); index < count; ++index) {
    print(kAnswerNames.at(index), [&](const Example& example) {
      return index < std::ssize(example.answers) ? std::ssize(example.answers[index]) : 0;
    });
  }
  print("prompt + answer", std::mem_fn(&Example::longest_text));
}

}  // namespace

void print_inspection(std::ostream& out, const Dataset& data, const Tokenizer& tokenizer, size_t rows,
                      bool prompt_scored) {
  if (rows > 0) out << "The loss scores the text between ⟦ and ⟧.\n\n";
  for (const Example& example : std::span(data.train).first(std::min(rows, data.train.size()))) {
    print_example(out, example, tokenizer, prompt_scored);
  }
  print_lengths(out, data.train);
  out << '\n' << printable(data.describe(true)) << '\n';
}

void print_token_ids(std::ostream& out, const Dataset& data) {
  for (const Example& example : data.train) {
    const Json line{{"row", example.row},
                    {"prompt_ids", example.prompt},
                    {"chosen_ids", example.answers[0]},
                    {"rejected_ids", example.answers.size() > 1 ? example.answers[1] : TokenSpan()}};
    out << line.dump() << '\n';
  }
}

}  // namespace prefopt
