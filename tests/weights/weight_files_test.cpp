#include <cmath>

#include "support/tiny_model.h"

namespace prefopt::test {
namespace {

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string load_refusal(const std::string& folder) {
  return refusal([&] { const Model model(folder); });
}

TEST_CASE("weights come back from each type, in one file or in shards") {
  const StoredType type = StoredType::named(GENERATE("fp32", "bf16", "fp16")).value_or(kFloat32);
  const bool sharded = GENERATE(false, true);
  const Scratch scratch;
  const fs::path folder = scratch.copy_model("model");
  fs::remove(folder / "model.safetensors");
  const Model source;
  save_weights(source.parameters, type, folder, sharded ? 20'000 : kShardBytes);
  CHECK(fs::exists(folder / "model.safetensors.index.json") == sharded);
  const Model loaded(folder);
  CHECK(loaded.type.scalar == type.scalar);
  CHECK(loaded.parameters.values().equal(source.parameters.values().to(type.scalar).to(at::kFloat)));
}

TEST_CASE("unaligned data, scalars and empty tensors are read") {
  const Scratch scratch;
  const SafetensorsReader reader(scratch.write(
      "odd",
      safetensors_bytes(
          R"({"flag":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"none":{"dtype":"F32","shape":[0,3],"data_offsets":[1,1]},)"
          R"("one":{"dtype":"BF16","shape":[],"data_offsets":[1,3]}})",
          "\x01\xC0\x3F")));
  const at::Tensor value = Draws()({1});
  reader.read("one", value);
  CHECK(value.item<float>() == 1.5F);
  CHECK_THAT(refusal([&] { reader.read("flag", value); }), ContainsSubstring("flag is U8"));
}

TEST_CASE("a damaged weight file is refused") {
  const std::string whole = contents(fs::path(kTinyModel) / "model.safetensors");
  const auto one = [](const char* entry) {
    return safetensors_bytes(fmt::format(R"({{"a":{{"dtype":"F32",{}}}}})", entry), "12345678");
  };
  const auto [bytes, message] = GENERATE_REF(table<std::string, std::string>({
      {"", "cut off"},
      {whole.substr(0, 100), "cut off within its header"},
      {whole.substr(0, whole.size() - 1), "cut off: it has"},
      {whole + "x", "after its last tensor"},
      {whole.substr(0, whole.size() - 4) + "\xFF\xFF\xFF\xFF", "holds a NaN"},
      {"version https://example.com/spec/v1\n", "Git LFS"},
      {"<html>Sign in</html>", "not a safetensors file"},
      {one(R"("shape":[1],"data_offsets":[4,8])"), "leave a hole"},
      {one(R"("shape":[3],"data_offsets":[0,8])"), "does not match"},
      {one(R"("shape":[-2],"data_offsets":[0,8])"), "is not a size"},
      {one(R"("shape":[4294967296,4294967296],"data_offsets":[0,0])"), "does not match"},
      {one(R"("shape":[2])"), "unexpected content"},
  }));
  const Scratch scratch;
  const std::string folder = scratch.copy_model("model");
  scratch.write("model/model.safetensors", bytes);
  CHECK_THAT(load_refusal(folder), ContainsSubstring("model.safetensors: ") && ContainsSubstring(message));
}

TEST_CASE("weights of another model are refused") {
  const auto [change, message] = GENERATE(table<std::string, std::string>({
      {R"({"intermediate_size": 80})", "has the shape [40, 72], but config.json implies [40, 80]"},
      {R"({"num_hidden_layers": 1})", "no place for model.layers.1."},
      {R"({"tie_word_embeddings": false})", "no file holds lm_head.weight"},
  }));
  CHECK_THAT(load_refusal(Scratch().copy_model("model", Json::parse(change))), ContainsSubstring(message));
}

TEST_CASE("an index may name only files that are beside it") {
  const Scratch scratch;
  const std::string folder = scratch.copy_model("model");
  fs::rename(scratch.path("model/model.safetensors"), scratch.path("outside"));
  CHECK_THAT(load_refusal(folder), ContainsSubstring("has neither model.safetensors"));
  scratch.write("model/model.safetensors.index.json", R"({"weight_map": {"a": "../outside"}})");
  CHECK_THAT(load_refusal(folder), ContainsSubstring("leads outside"));
  scratch.write("model/model.safetensors.index.json", R"({"weight_map": {"a": "shard-2"}})");
  CHECK_THAT(load_refusal(folder), ContainsSubstring("has no shard-2"));
}

TEST_CASE("a stored head of a tied model must equal the embedding") {
  const Scratch scratch;
  const std::string folder = scratch.copy_model("model");
  const Model source;
  const auto save_with_head = [&](double scale) {
    std::vector<NamedTensor> tensors{
        {"lm_head.weight", source.parameters.weight("model.embed_tokens.weight").value * scale}};
    for (const Parameter& each : source.parameters.layout().parameters())
      tensors.push_back({each.name, source.parameters.weight(each.name).value});
    write_safetensors(fs::path(folder) / "model.safetensors", tensors, kFloat32);
  };
  save_with_head(1);
  CHECK(Model(folder).parameters.values().equal(source.parameters.values()));
  save_with_head(2);
  CHECK_THAT(load_refusal(folder), ContainsSubstring("tie_word_embeddings"));
  CHECK_THROWS_AS(save_with_head(INFINITY), RunError);
}

}  // namespace
}  // namespace prefopt::test
