#include "data/sampler.h"
#include "model/decoder.h"
#include "model/flops.h"
#include "support/tiny_model.h"

namespace prefopt::test {
namespace {

ModelSpec spec_with(const std::string& changes) {
  Json config = read_json_object(fs::path(kTinyModel) / "config.json");
  config.merge_patch(Json::parse(changes));
  return parse_model_spec(config);
}

std::vector<Example> one_pair() {
  std::vector<Example> examples(1);
  examples[0].prompt = {5, 6, 7};
  examples[0].answers = {{8, 9}, {10, 11, 12}};
  return examples;
}

TEST_CASE("a config that the decoder does not implement is refused by name") {
  const auto [change, message] = GENERATE(table<std::string, std::string>({
      {R"({"model_type": "mixtral"})", "model_type \"mixtral\" is not supported (supported: llama)"},
      {R"({"architectures": ["LlamaForSequenceClassification"]})", "LlamaForSequenceClassification"},
      {R"({"hidden_act": "gelu"})", "hidden_act"},
      {R"({"attention_dropout": 0.1})", "attention_dropout"},
      {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "dynamic"},
      {R"({"rope_parameters": {"rope_type": "linear"}})", "positive \"factor\""},
      {R"({"hidden_size": null})", "\"hidden_size\" is missing"},
      {R"({"hidden_size": "40"})", "wrong type"},
      {R"({"num_attention_heads": 0})", "num_attention_heads"},
      {R"({"num_key_value_heads": 3})", "must divide"},
  }));
  CHECK_THAT(refusal([&] { spec_with(change); }), ContainsSubstring(message));
}

TEST_CASE("both spellings of RoPE give the formula's frequencies") {
  const std::vector<float> expected{0.5F, 0.03125F};  // 256^(-2i/4) / 2
  CHECK(spec_with(
            R"({"head_dim": 4, "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 256}})")
            .rope_frequencies == expected);
  CHECK(
      spec_with(
          R"({"head_dim": 4, "rope_parameters": null, "rope_theta": 256, "rope_scaling": {"type": "linear", "factor": 2}})")
          .rope_frequencies == expected);
}

TEST_CASE("a layer is reported once its gradients are complete, and a recomputed one keeps only its input") {
  const Model model;
  const Decoder decoder(model.spec, model.parameters, ops::Kernels::fused, 1);
  std::vector<Example> examples = one_pair();
  Decoder::Pass pass = decoder.forward(Collator().collate(batch_of(examples)));
  CHECK_FALSE(pass.layers[0].gate_up.defined());
  CHECK(pass.layers[1].gate_up.defined());

  const auto gradient = [&](int64_t layer) {
    return model.parameters.weight(layer_prefix(layer) + "input_layernorm.weight").gradient;
  };
  std::vector<std::pair<int64_t, at::Tensor>> reports;
  decoder.backward(std::move(pass), Draws()({1, 3}),
                   [&](int64_t layer) { reports.emplace_back(layer, gradient(layer).clone()); });
  REQUIRE(reports.size() == 2);
  CHECK(reports[0].first == 1);
  for (const auto& [layer, then] : reports) CHECK((then.any().item<bool>() && then.equal(gradient(layer))));
}

TEST_CASE("useful arithmetic counts a shared prompt once") {
  std::vector<Example> examples = one_pair();
  // Six rows, with 1 + 2 + 3 + 4 + 4 + 5 keys in all; five scored. A layer has 40 * (40 + 20 + 20 + 40 + 3 *
  // 72) weights.
  CHECK(training_flops(Model().spec, batch_of(examples), false) ==
        6.0 * (6 * 2 * 13440 + 19 * 2 * 2 * 40 + 5 * 509 * 40));
}

}  // namespace
}  // namespace prefopt::test
