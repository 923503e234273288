#include "data/batch/sampler.h"
#include "model/decoder.h"
#include "model/flops.h"
#include "support/sums.h"
#include "support/tiny_model.h"

namespace prefopt::test {
namespace {

ModelSpec spec_with(const std::string& changes) {
  Json config = read_json_object(fs::path(kTinyModel) / "config.json");
  config.merge_patch(Json::parse(changes));
  return parse_model_spec(config);
}

std::vector<Example> one_pair() {
  static const std::vector<Encoded> tokens{{{5, 6, 7}, {{8, 9}, {10, 11, 12}}}};
  return examples_of(tokens);
}

TEST_CASE("a config that the decoder does not implement is refused by name") {
  const auto [change, message] = GENERATE(table<std::string, std::string>({
      {R"({"model_type": "gpt2"})", "model_type \"gpt2\" is not supported (supported: llama, mistral"},
      {R"({"num_experts": 8})", "llama model is a mixture of experts"},
      {R"({"vision_config": {}})", "llama model is multimodal"},
      {R"({"model_type": "gemma3"})", "\"text_config\" is missing"},
      {R"({"model_type": "mistral3", "text_config": {"model_type": "llama"}})",
       "(supported: mistral, ministral3)"},
      {R"({"model_type": "gemma3_text", "attn_logit_softcapping": 50})", "caps its attention scores"},
      {R"({"model_type": "granitemoehybrid", "architectures": null})",
       "\"layer_types\": \"mamba\" is not supported"},
      {R"({"model_type": "qwen3_moe", "architectures": null, "num_experts": 4})",
       "\"num_experts_per_tok\" is 8"},
      {R"({"model_type": "gemma4_text", "architectures": null, "use_bidirectional_attention": "all"})",
       "use_bidirectional_attention"},
      {R"({"model_type": "gemma4_text", "architectures": null, "num_kv_shared_layers": 1})",
       "none like it to take its keys from"},
      {R"({"model_type": "gemma4_text", "architectures": null, "per_layer_config": {"1": {"sliding_window": 3}}})",
       "\"per_layer_config\": \"sliding_window\""},
      {R"({"auto_map": {"AutoModelForCausalLM": "own.LlamaForCausalLM"}})", "Python code of its own"},
      {R"({"layer_types": ["full_attention", "linear_attention"]})", "linear_attention"},
      {R"({"layer_types": ["full_attention"]})", "an entry for each layer"},
      {R"({"partial_rotary_factor": 0.4})", "partial_rotary_factor"},
      {R"({"rope_parameters": {"rope_type": "longrope", "short_factor": [1]}})", "5 positive numbers"},
      {R"({"architectures": ["LlamaForTokenClassification"]})", "LlamaForTokenClassification"},
      {R"({"architectures": ["LlamaForSequenceClassification"]})", "this classifier has 2 labels"},
      {R"({"hidden_act": "gelu"})", "hidden_act"},
      {R"({"attention_dropout": 0.1})", "attention_dropout"},
      {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {R"({"quantization_config": {"quant_method": "bitsandbytes", "load_in_8bit": true}})",
       "bitsandbytes in 8 bits"},
      {R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [0, 4]}})",
       "weight_block_size"},
      {R"({"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}})", "modelopt, NVFP4"},
      {R"({"quantization_config": {"quant_method": "compressed-tensors", "format": "pack-quantized"}})",
       "pack-quantized"},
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
            .ropes[0]
            .frequencies == expected);
  CHECK(
      spec_with(
          R"({"head_dim": 4, "rope_parameters": null, "rope_theta": 256, "rope_scaling": {"type": "linear", "factor": 2}})")
          .ropes[0]
          .frequencies == expected);
}

TEST_CASE("a layer is reported once its gradients are complete, and a recomputed one keeps only its input") {
  const Model model;
  const Decoder decoder(model.spec, model.parameters, {}, {.recomputed_layers = 1});
  std::vector<Example> examples = one_pair();
  const StreamTensors stream = unpadded_tensors({}, batch_of(examples), at::kCPU);
  Decoder::Pass pass = decoder.forward(stream);
  CHECK((pass.layers[0].size() == 1 && !pass.layers[0][0].saved.has_value()));
  CHECK(pass.layers[1].at(1).saved.has_value());

  const auto gradient = [&](int64_t layer) {
    return model.parameters.weight(model.spec.layer_prefix(layer) + "input_layernorm.weight").gradient;
  };
  std::vector<std::pair<int64_t, at::Tensor>> reports;
  decoder.backward(stream, std::move(pass), through_sums(Draws()({1, 3}), stream), [&](size_t block) {
    const int64_t layer = static_cast<int64_t>(block) - 1;
    reports.emplace_back(layer, gradient(layer).clone());
  });
  REQUIRE(reports.size() == 2);
  CHECK(reports[0].first == 1);
  for (const auto& [layer, then] : reports) CHECK((then.any().item<bool>() && then.equal(gradient(layer))));
}

TEST_CASE("a shape's buffers keep their place and strides, and nothing of an earlier stream") {
  std::vector<Example> examples = one_pair();
  examples.push_back(examples[0]);
  const Collator collator{{2, 2, 100}, true, false, Padding::max_length, 6};
  const Batch both = batch_of(examples);
  StreamTensors tensors(collator.padded_shape(both), at::kCPU);
  const auto places = [&] {
    std::vector<std::pair<void*, std::vector<int64_t>>> all;
    for (const at::Tensor& each :
         {tensors.tokens, tensors.cells, tensors.packing.own.key_tokens, tensors.counts, tensors.weights}) {
      all.emplace_back(each.data_ptr(), each.strides().vec());
    }
    return all;
  };
  tensors.fill(collator.collate(both), 0.5);
  const auto before = places();
  tensors.fill(collator.collate(std::span(both).first(1)), 0.5);
  CHECK(places() == before);

  const auto listed = [](const at::Tensor& tensor, int64_t first = 0) {
    const at::Tensor flat = tensor.flatten().slice(0, first).to(at::kDouble).contiguous();
    return std::vector<double>(flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel());
  };
  CHECK(listed(tensors.tokens, 6) == std::vector<double>(18, 0));
  CHECK(listed(tensors.cells, 5) == std::vector<double>(19, 6));
  CHECK(listed(tensors.packing.own.query_offsets) == std::vector<double>{0, 4, 6, 12, 18, 24, 24, 24, 24});
  CHECK(listed(tensors.packing.own.key_offsets) == std::vector<double>{0, 4, 9, 15, 21, 27, 27, 27, 27});
  CHECK(listed(tensors.packing.own.key_tokens, 27) == std::vector<double>(15, 24));
  CHECK(listed(tensors.counts) == std::vector<double>{0, 2, 3, 1, 1, 1});
  CHECK(listed(tensors.weights) == std::vector<double>{0.5, 0});
}

TEST_CASE("useful arithmetic counts a shared prompt once") {
  std::vector<Example> examples = one_pair();
  // Six rows, with 1 + 2 + 3 + 4 + 4 + 5 keys in all; five scored. A layer has 40 * (40 + 20 + 20 + 40 + 3 *
  // 72) weights.
  CHECK(training_flops(Model().spec, batch_of(examples), false) ==
        6.0 * (6 * 2 * 13440 + 19 * 2 * 2 * 40 + 5 * 509 * 40));
  // A window of 2 leaves 1 + 5 * 2 keys, and frozen weights have no gradient.
  const ModelSpec sliding =
      spec_with(R"({"model_type": "mistral", "architectures": null, "sliding_window": 2})");
  CHECK(training_flops(sliding, batch_of(examples), false, 100) ==
        4.0 * (6 * 2 * 13440 + 5 * 509 * 40) + 6.0 * (11 * 2 * 2 * 40 + 6 * 100));
}

TEST_CASE("a block's parameter may have any number of dimensions") {
  ModelSpec spec = Model().spec;
  const TensorId id = spec.blocks[1].add_tensor("experts", {3, 5, 7}, Parameter::Kind::matrix);
  Parameters parameters(spec.layout());
  CHECK(parameters.layout().parameter_count() == Model().spec.layout().parameter_count() + 105);
  parameters.randomize(1, 0);
  const Scratch scratch;
  const std::string folder = scratch.copy_model("model", Json::object());
  save_weights(
      spec.layout(), [&](const Parameter& each) { return parameters.master(each); }, Weights::model, kFloat32,
      folder);
  const Parameters loaded(spec.layout());
  WeightFiles(ModelSource(folder, "main", {}), spec.layout()).read_all(loaded);
  const StreamContext stream{ops::Kernels::cpu};
  const BlockContext block{stream, WeightStore(spec, loaded, nullptr).acquire(1)};
  CHECK(block[id].gradient.sizes() == at::IntArrayRef{3, 5, 7});
  CHECK(block[id].value.equal(parameters.weight("model.layers.0.experts").value));
}

}  // namespace
}  // namespace prefopt::test
