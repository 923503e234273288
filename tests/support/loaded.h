#pragma once

#include "base/text/unicode.h"
#include "config/options/config_file.h"
#include "data/dataset/dataset.h"
#include "support/files.h"

namespace prefopt::test {

inline constexpr int64_t kTinyContext = 2048;

using Strings = std::vector<std::string>;

inline Tokens tokens_of(TokenSpan span) { return {span.begin(), span.end()}; }

/// Rows loaded with a tokenizer. In `rows`, U(x), A(x) and S(x) stand for the user's, assistant's and
/// system's messages.
struct Loaded {
  explicit Loaded(std::string rows, Strings overrides = {}, const std::string& folder = kTinyModel,
                  int64_t vocabulary = 40000)
      : tokenizer(ModelSource(folder, "main", {})) {
    for (const auto& [mark, role] : {std::pair{"U(", "user"}, {"A(", "assistant"}, {"S(", "system"}}) {
      for (size_t at = 0; (at = rows.find(mark)) != std::string::npos;) {
        const size_t end = rows.find(')', at);
        rows.replace(at, end + 1 - at,
                     Json{{"role", role}, {"content", rows.substr(at + 2, end - at - 2)}}.dump());
      }
    }
    const Scratch scratch;
    overrides.insert(overrides.begin(),
                     {"data.train=" + scratch.write("rows.jsonl", rows), "data.eval=null"});
    data = load_dataset(load_config(kTinyConfig, overrides), Encoder(tokenizer, vocabulary), kTinyContext, 2);
  }

  /// The first example's prompt and answers, with the tiny model's turn markers as < and >.
  [[nodiscard]] Strings text() const {
    Strings parts{tokenizer.decode(data.train.at(0).prompt)};
    for (const Answer& answer : data.train[0].answers) parts.push_back(tokenizer.decode(answer));
    for (std::string& part : parts)
      part = replace_all(replace_all(part, "<|im_start|>", "<"), "<|im_end|>", ">");
    return parts;
  }

  /// Each answer of each example as a whole text, with its scored stretches in brackets.
  [[nodiscard]] Strings marked() const {
    Strings texts;
    for (const Example& example : data.train) {
      for (const Answer& answer : example.answers) {
        std::string text = tokenizer.decode(example.prompt);
        for (size_t index = 0; index < answer.size(); ++index) {
          const std::string token = tokenizer.decode(answer.subspan(index, 1));
          text += answer.weights.empty() || answer.weights[index] != 0 ? "⟦" + token + "⟧" : token;
        }
        texts.push_back(
            replace_all(replace_all(replace_all(text, "⟧⟦", ""), "<|im_start|>", "<"), "<|im_end|>", ">"));
      }
    }
    return texts;
  }
  [[nodiscard]] const Counts& counts() const { return data.train_report.counts; }

  Tokenizer tokenizer;
  Dataset data;
};

/// The data that these overrides give the tiny config, without evaluation.
inline Dataset load_tiny(Strings overrides, const std::string& model = kTinyModel) {
  const Tokenizer tokenizer(ModelSource(model, "main", {}));
  overrides.insert(overrides.begin(), "data.eval=null");
  return load_dataset(load_config(kTinyConfig, overrides), Encoder(tokenizer, 509), kTinyContext, 2);
}

/// Every prompt and answer, one after the other.
inline std::vector<Tokens> all_tokens(const std::vector<Example>& examples) {
  std::vector<Tokens> all;
  for (const Example& example : examples) {
    all.push_back(tokens_of(example.prompt));
    for (const Answer& answer : example.answers) all.push_back(tokens_of(answer));
  }
  return all;
}

}  // namespace prefopt::test
