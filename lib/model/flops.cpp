#include "model/flops.h"

#include "base/arithmetic.h"

namespace prefopt {

double training_flops(const ModelSpec& spec, BatchView batch, bool score_prompt) {
  int64_t rows = 0;
  int64_t scored = 0;
  int64_t attended = 0;  // pairs of a query and a key
  for (const Example* example : batch) {
    const int64_t prompt = std::ssize(example->prompt);
    rows += example->stream_rows(true);
    scored += example->answer_tokens() + (score_prompt ? prompt - 1 : 0);
    attended += prompt * (prompt + 1) / 2;
    for (const Tokens& answer : example->answers) {
      const int64_t inputs = std::ssize(answer) - 1;
      attended += inputs * prompt + inputs * (inputs + 1) / 2;
    }
  }
  const auto product = [](int64_t count, int64_t each) {
    return static_cast<double>(count) * static_cast<double>(each);
  };
  const double multiply_adds = product(rows, spec.layers * spec.layer_matrix_size()) +
                               product(attended, spec.layers * 2 * spec.heads * spec.head_width) +
                               product(scored, spec.vocabulary * spec.hidden);
  return 6 * multiply_adds;  // two operations each, once forward and twice backward
}

double head_cost(const ModelSpec& spec) {
  return ratio(spec.vocabulary * spec.hidden, spec.layers * spec.layer_matrix_size());
}

}  // namespace prefopt
