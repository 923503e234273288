#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <catch2/generators/catch_generators_range.hpp>

#include "data/batch/sampler.h"
#include "model/decoder.h"
#include "support/one_text.h"
#include "support/sums.h"
#include "support/tensors.h"

namespace prefopt::test {
namespace {

/// The formula of tests/parity/families.py, so that the fixture need hold no weights.
at::Tensor pattern(const Parameter& parameter, int shift) {
  double phase = shift;
  for (size_t index = 0; index < parameter.name.size(); ++index)
    phase += static_cast<double>((index + 1) * parameter.name[index]);
  const at::Tensor steps = at::arange(parameter.size(), at::kDouble);
  return (steps * steps * 0.7548776662 + steps * phase + phase).sin().view(parameter.shape);
}

/// The answers' log-probs, a token at a time in one batch. They share the prompt, which goes in two pieces.
/// The second answer starts a pass late, so the two are never of one length.
std::vector<double> decode_together(const Decoder& decoder, const Encoded& example) {
  OneText start;
  const TokenSpan prompt = example.prompt;
  const size_t first = prompt.size() * 3 / 4;
  if (first > 0) static_cast<void>(start.next_logits(decoder, prompt.first(first)));
  const at::Tensor opening = start.next_logits(decoder, prompt.subspan(first)).log_softmax(0);
  std::array texts{start.text, start.text};
  std::reverse(texts[1].places.begin() + std::ssize(prompt), texts[1].places.end());
  texts[0].own_state = 1;
  texts[1].own_state = 2;
  std::vector<double> sums;
  for (const Tokens& answer : example.answers) sums.push_back(opening[answer[0]].item<double>());
  for (size_t pass = 0; pass < example.answers[0].size() + example.answers[1].size(); ++pass) {
    std::vector<Continuation> running;
    for (size_t side = 0; side <= std::min<size_t>(pass, 1); ++side) {
      const TokenSpan answer = example.answers[side];
      if (pass - side + 1 < answer.size())
        running.push_back({&texts.at(side), answer.subspan(pass - side, 1)});
    }
    if (running.empty()) continue;
    const at::Tensor log_probs = decoder.next_logits(running, start.cache).log_softmax(1);
    for (int64_t index = 0; const auto& [text, news] : running)
      sums[text - texts.data()] += log_probs[index++][*std::next(news.data())].item<double>();
  }
  return sums;
}

TEST_CASE("each family has transformers' log-probs and gradients") {
  const Json recorded = read_json_object("tests/fixtures/families.json");
  const Json& expected = recorded["cases"][GENERATE_REF(range(size_t{0}, recorded["cases"].size()))];
  const std::vector<Encoded> tokens{
      {expected.value("prompt", recorded["prompt"]), expected.value("answers", recorded["answers"])}};
  const ModelSpec spec = parse_model_spec(expected["config"], expected["max_length"]);
  const Parameters parameters(spec.layout());
  const auto spread = expected["spread"].get<double>();
  const auto gain = expected["gain"].get<double>();
  std::vector<Parameter> trained;
  for (const Parameter& each : parameters.layout().parameters()) {
    const bool is_scale = each.name.ends_with("scale") || each.name.ends_with("scalar");
    const double centre =
        each.kind == Parameter::Kind::norm ? 1.0 - spec.norm.offset : (is_scale ? 1.0 : 0.0);
    parameters.master(each).copy_(spread * pattern(each, 0) + gain * centre);
    if (each.kind != Parameter::Kind::buffer) trained.push_back(each);
  }

  const bool fused = GENERATE(true, false);
  CAPTURE(expected["name"].get<std::string>(), fused);
  const Decoder decoder(spec, parameters, {at::kFloat, fused ? ops::Kernels::cpu : ops::Kernels::plain},
                        {.recomputed_layers = fused ? 1 : 0});
  std::vector<Example> examples = examples_of(tokens);
  const StreamTensors stream = unpadded_tensors({.share_prefix = fused}, batch_of(examples), at::kCPU);
  Decoder::Pass pass = decoder.forward(stream);
  CHECK(error_of(sums_of(pass, stream)[0].slice(0, 1),
                 at::tensor(expected["logps"].get<std::vector<double>>())) < 2e-6);

  const std::vector<double> decoded = decode_together(decoder, tokens[0]);
  for (size_t side = 0; side < decoded.size(); ++side)
    CHECK(std::abs(decoded[side] / expected["logps"][side].get<double>() - 1) < 2e-6);

  decoder.backward(stream, std::move(pass), through_sums(at::tensor({0.0, 1.0, -0.5}).unsqueeze(0), stream));
  REQUIRE(trained.size() == expected["gradients"].size());
  for (const Parameter& each : trained) {
    // Each gradient is recorded as its norm and its product with another pattern.
    const at::Tensor gradient = parameters.weight(each.name).gradient.to(at::kDouble);
    const auto [norm, product] = expected["gradients"].at(each.name).get<std::pair<double, double>>();
    CAPTURE(each.name);
    CHECK(std::abs(gradient.norm().item<double>() - norm) < 1e-4 * norm + 1e-5);
    CHECK(std::abs((gradient * pattern(each, 1)).sum().item<double>() - product) < 1e-4 * norm + 1e-5);
  }
}

}  // namespace
}  // namespace prefopt::test
