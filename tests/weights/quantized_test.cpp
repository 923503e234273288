#include "support/quantized.h"

#include <ATen/ops/tensor.h>

#include "model/weights/stored_tensors.h"

namespace prefopt::test {
namespace {

StoredTensors open_stored(const fs::path& path, const Naming& naming = {}) {
  std::vector<TensorFile> files;
  files.emplace_back(path);
  return {std::move(files), naming};
}

at::Tensor read_stored(const StoredTensors& stored, const std::string& name) {
  at::Tensor values = at::empty(stored.all().at(name).shape);
  stored.read(name, values, nullptr);
  return values;
}

constexpr const char* kRecorded = "tests/fixtures/bitsandbytes.safetensors";

TEST_CASE("codes of 4 and 8 bits decode by their formula") {
  check_decoding(GENERATE(ops::Kernels::plain, ops::Kernels::cpu));
}

TEST_CASE("NF4 has bitsandbytes' codes") {
  const StoredTensors stored = open_stored(kRecorded);
  const at::Tensor dense = read_stored(stored, "dense");
  const QuantizedMatrix ours = matrices_in({}, dense.sizes(), quantize_nf4({}, dense))[0];
  const QuantizedMatrix theirs = matrices_in({}, dense.sizes(), stored.read_codes("nf4.weight", nullptr))[0];
  CHECK(ours.codes.equal(theirs.codes));
  CHECK(ours.book.equal(theirs.book));
  CHECK(ours.scale_codes.equal(theirs.scale_codes));
  CHECK(ours.scale_codebook.equal(theirs.scale_codebook));
  CHECK(error_of(ours.scales, theirs.scales) < 2e-7);
  CHECK(error_of(ours.offset, theirs.offset) < 2e-7);
}

TEST_CASE("bitsandbytes' tensors decode as they do there") {
  const StoredTensors stored = open_stored(kRecorded);
  for (const std::string name : {"nf4", "fp4"}) {
    CAPTURE(name);
    CHECK(error_of(read_stored(stored, name + ".weight").view(-1).slice(0, 0, std::nullopt, 16),
                   read_stored(stored, name + ".sampled")) < 2e-7);
  }
  CHECK(stored.all().size() == 5);
}

TEST_CASE("FP8 is multiplied by its tile's scale, and a wrong count of scales or a NaN is refused") {
  // 0x38 is 1, 0xc0 is -2, 0x7e is 448, and 0x01 is 2^-9.
  const Scratch scratch;
  const auto open = [&](const std::string& codes, const std::vector<float>& scales) {
    const std::vector<TensorInfo> heads{{"w.weight_scale_inv", "F32", {std::ssize(scales)}},
                                        {"w.weight", "F8_E4M3", {2, 3}}};
    return open_stored(
        scratch.write("w.safetensors", safetensors_header(heads) + std::string(bytes_in(scales)) + codes),
        {.fp8_tile = {2, 2}});
  };
  const std::string codes = "\x38\xc0\x7e\x01\x38\x38";
  CHECK(read_stored(open(codes, {3, 0.5}), "w.weight")
            .view(-1)
            .equal(at::tensor({3.0F, -6.0F, 224.0F, 3.0F / 512, 3.0F, 0.5F})));
  CHECK_THAT(refusal([&] { open(codes, {3}); }),
             ContainsSubstring("w.weight_scale_inv has 4 bytes, but its quantisation implies 8"));
  CHECK_THAT(refusal([&] { read_stored(open("\xff" + codes.substr(1), {3, 1}), "w.weight"); }),
             ContainsSubstring("holds a NaN"));
}

TEST_CASE("FP8 in vLLM's form has one scale, or one for each row") {
  const auto [scales, expected] = GENERATE(
      table<std::vector<float>, std::vector<float>>({{{3}, {3, -6, 3, 3}}, {{3, 0.5}, {3, -6, 0.5, 0.5}}}));
  const Scratch scratch;
  const std::vector<TensorInfo> heads{{"w.weight_scale", "F32", {std::ssize(scales), 1}},
                                      {"w.input_scale", "F32", {}},
                                      {"w.weight", "F8_E4M3", {2, 2}}};
  const StoredTensors stored = open_stored(scratch.write(
      "w.safetensors", safetensors_header(heads) + std::string(bytes_in(scales)) + "1234\x38\xc0\x38\x38"));
  CHECK(read_stored(stored, "w.weight").view(-1).equal(at::tensor(expected)));
  CHECK(stored.all().size() == 1);
}

TEST_CASE("MXFP4 has a value in each nibble, the low one first, times its block's power of two") {
  const Scratch scratch;
  const std::vector<TensorInfo> heads{{"w_blocks", "U8", {1, 2, 1, 16}}, {"w_scales", "U8", {1, 2, 1}}};
  const std::string codes = "\x10\x32\x54\x76\x98\xba\xdc\xfe";
  const auto read = [&](const std::string& exponents) {
    return read_stored(open_stored(scratch.write("w.safetensors", safetensors_header(heads) + codes + codes +
                                                                      codes + codes + exponents)),
                       "w");
  };
  const at::Tensor positive = at::tensor({0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F});
  const at::Tensor values = read("\x7f\x7c")[0].t().reshape({2, 2, 2, 8});
  CHECK(values.equal(at::tensor({1.0F, 0.125F})
                         .view({2, 1, 1, 1})
                         .mul(at::tensor({1.0F, -1.0F}).view({2, 1}))
                         .mul(positive)
                         .expand_as(values)));
  CHECK_THAT(refusal([&] { read("\x7f\xff"); }), ContainsSubstring("holds a NaN"));
}

}  // namespace
}  // namespace prefopt::test
