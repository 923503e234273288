#include <ATen/ops/arange.h>

#include <cmath>

#include "base/random.h"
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
  save_weights(
      source.parameters.layout(), [&](const Parameter& each) { return source.parameters.master(each); },
      Weights::model, type, folder, sharded ? 20'000 : kShardBytes);
  CHECK(fs::exists(folder / "model.safetensors.index.json") == sharded);
  const Model loaded(folder);
  CHECK(loaded.type.scalar == type.scalar);
  CHECK(loaded.parameters.values().equal(source.parameters.values().to(type.scalar).to(at::kFloat)));
}

TEST_CASE("unaligned data, scalars and empty tensors are read") {
  const Scratch scratch;
  const TensorFile reader(scratch.write(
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

void write_safetensors(const fs::path& path, std::span<const Parameter> tensors, const TensorSupply& values,
                       const StoredType& type) {
  std::vector<TensorInfo> heads;
  for (const Parameter& tensor : tensors) heads.push_back({tensor.name, type.in_header, tensor.shape});
  File file(path, File::Mode::write);
  file.write(safetensors_header(heads));
  for (const Parameter& tensor : tensors) append_tensor(file, tensor.name, values(tensor), type);
}

TEST_CASE("a stored head of a tied model must equal the embedding") {
  const Scratch scratch;
  const std::string folder = scratch.copy_model("model");
  const Model source;
  const auto save_with_head = [&](double scale) {
    std::vector<Parameter> tensors = source.parameters.layout().parameters();
    tensors.push_back(tensors[0]);
    tensors.back().name = "lm_head.weight";
    write_safetensors(
        fs::path(folder) / "model.safetensors", tensors,
        [&](const Parameter& each) {
          return source.parameters.master(each) * (each.name == "lm_head.weight" ? scale : 1);
        },
        kFloat32);
  };
  save_with_head(1);
  CHECK(Model(folder).parameters.values().equal(source.parameters.values()));
  save_with_head(2);
  CHECK_THAT(load_refusal(folder), ContainsSubstring("tie_word_embeddings"));
  CHECK_THROWS_AS(save_with_head(INFINITY), RunError);
}

TEST_CASE("random tensors survive being written and read") {
  Random random(5, 0);
  Draws draw;
  const Scratch scratch;
  for (int round = 0; round < 20; ++round) {
    const StoredType type =
        StoredType::named(std::array{"fp32", "bf16", "fp16"}.at(round % 3)).value_or(kFloat32);
    std::vector<Parameter> tensors;
    std::map<std::string, at::Tensor> values;
    for (uint64_t left = 1 + random.below(6); left > 0; --left) {
      std::vector<int64_t> shape(1 + random.below(2));
      for (int64_t& extent : shape) extent = static_cast<int64_t>(round == 0 ? 1100 : random.below(9));
      tensors.push_back({fmt::format("\"é\\{}", left), shape, Parameter::Kind::matrix});
      values[tensors.back().name] = draw(shape);
    }
    write_safetensors(
        scratch.path("file"), tensors, [&](const Parameter& each) { return values.at(each.name); }, type);
    const TensorFile file(scratch.path("file"));
    REQUIRE(file.entries().size() == values.size());
    for (const auto& [name, value] : values) {
      const at::Tensor read = draw(file.entries().at(name).shape);
      file.read(name, read);
      REQUIRE(read.equal(value.to(type.scalar).to(at::kFloat)));
    }
  }
}

TEST_CASE("what torch.save wrote is read: views, transposes, parameters and each type") {
  const TensorFile file("tests/fixtures/tensors.bin");
  const at::Tensor grid = at::arange(12, at::kFloat).view({3, 4});
  for (const auto& [name, expected] : std::map<std::string, at::Tensor>{{"grid", grid},
                                                                        {"row", grid[1]},
                                                                        {"transposed", grid.t()},
                                                                        {"columns", grid.slice(1, 1, 3)},
                                                                        {"parameter", grid},
                                                                        {"bf16", grid},
                                                                        {"fp16", grid}}) {
    const at::Tensor read = Draws()(file.entries().at(name).shape);
    file.read(name, read);
    CHECK(read.equal(expected));
  }
  CHECK_THAT(refusal([&] { (void)file.type_of("counts"); }), ContainsSubstring("counts is I64"));
}

TEST_CASE("a pytorch_model.bin that is not whole is refused") {
  const std::string whole = contents("tests/fixtures/tensors.bin");
  const auto [bytes, message] =
      GENERATE_REF(table<std::string, std::string>({{"", "cut off or damaged"},
                                                    {whole.substr(0, whole.size() / 2), "cut off or damaged"},
                                                    {"\x80\x02\x8A\x0A", "before PyTorch 1.6"},
                                                    {whole, "no place for"}}));
  const Scratch scratch;
  const std::string folder = scratch.copy_model("model");
  fs::remove(scratch.path("model/model.safetensors"));
  scratch.write("model/pytorch_model.bin", bytes);
  CHECK_THAT(load_refusal(folder), ContainsSubstring("pytorch_model.bin: ") && ContainsSubstring(message));
}

TEST_CASE("the digest of the weights sees every value, and not how they are stored") {
  Layout layout;
  layout.add_joined({{"large", {2'200'001}, Parameter::Kind::norm}});
  layout.add_joined({{"small", {3, 5}, Parameter::Kind::matrix}});
  const at::ScalarType exact = GENERATE(at::kBFloat16, at::kHalf);
  const at::Tensor values = Draws()({layout.size()}).to(exact).to(at::kFloat);
  const auto digest = [&](const at::Tensor& flat, const char* type, int64_t shard_bytes = kShardBytes) {
    const Scratch scratch;
    save_weights(
        layout, [&](const Parameter& each) { return flat.narrow(0, each.offset, each.size()); },
        Weights::model, StoredType::named(type).value_or(kFloat32), scratch.path(), shard_bytes);
    const ModelSource source(scratch.path(), "main", {});
    const WeightFiles loaded(source, layout);
    loaded.read_all(Parameters(layout, at::kBFloat16, Parameters::Use::frozen));
    CHECK(loaded.digest(layout) == WeightFiles(source, layout).digest(layout));
    return loaded.digest(layout);
  };
  const std::string expected = digest(values, "fp32");
  CHECK(digest(values, exact == at::kHalf ? "fp16" : "bf16", 1000) == expected);
  for (const int64_t place :
       {int64_t{1024}, int64_t{65'536}, int64_t{2'200'000}, layout.parameters()[1].offset + 14}) {
    const at::Tensor edited = values.clone();
    edited[place] = std::nextafter(edited[place].item<float>(), INFINITY);
    CHECK(digest(edited, "fp32") != expected);
  }
}

}  // namespace
}  // namespace prefopt::test
