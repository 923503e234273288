#include "model/weights/stored_tensors.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <bit>
#include <span>

#include "base/arithmetic.h"
#include "base/json/json.h"
#include "base/text/unicode.h"
#include "model/ops/linear/dequantize.h"

namespace prefopt {
namespace {

constexpr std::string_view kQuantState = ".quant_state.bitsandbytes__";
/// The endings of an FP8 weight's scales in transformers, and in vLLM and NVIDIA's tools. Both multiply.
constexpr const char *kTileScales = "_scale_inv", *kOwnScales = "_scale";
constexpr std::string_view kMxfp4Codes = "_blocks";
constexpr const char* kDamaged = "copy or download the model again";

}  // namespace

StoredTensors::StoredTensors(std::vector<TensorFile> files, const Naming& naming) : files_(std::move(files)) {
  for (size_t index = 0; index < files_.size(); ++index) {
    for (const auto& [name, entry] : files_[index].entries()) {
      tensors_[name] = {name, entry.dtype, entry.shape};
      if (owners_.emplace(name, index).second) continue;
      throw InputError("{}: {} is also in {}; copy the model again", files_[index].path().string(),
                       excerpt(name), file_of(name).path().string());
    }
  }
  for (const auto& [name, owner] : std::map(owners_)) {
    const std::string& dtype = files_[owner].entries().at(name).dtype;
    const std::string scales = name + (owners_.contains(name + kTileScales) ? kTileScales : kOwnScales);
    in_json_file(files_[owner].path(), [&] {
      if (const size_t state = name.find(kQuantState); state != std::string::npos) {
        add_four_bit(name.substr(0, state), name);
      } else if (dtype == "F8_E4M3" && owners_.contains(scales)) {
        add_fp8(name, scales, naming.fp8_tile);
      } else if (dtype == "U8" && name.ends_with(kMxfp4Codes)) {
        add_mxfp4(name.substr(0, name.size() - kMxfp4Codes.size()));
      }
    });
  }
  // Only FP8 kernels quantise the activations and the KV cache, so their scales are dropped.
  std::erase_if(tensors_, [&](const auto& entry) {
    constexpr std::array kEndings{"activation_scale", "input_scale", ".q_scale",   ".k_scale",
                                  ".v_scale",         ".kv_scale",   ".prob_scale"};
    return !quantized_.empty() &&
           std::ranges::any_of(kEndings, [&](const char* ending) { return entry.first.ends_with(ending); });
  });
}

void StoredTensors::claim(const std::string& name, int64_t bytes) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw InputError("no file holds {}; {}", excerpt(name), kDamaged);
  if (found->second.bytes() != bytes)
    throw InputError("{} has {} bytes, but its quantisation implies {}; {}", excerpt(name),
                     found->second.bytes(), bytes, kDamaged);
  tensors_.erase(found);
}

void StoredTensors::add_four_bit(const std::string& name, const std::string& state_name) {
  constexpr int64_t kMostStateBytes = 1 << 16;
  constexpr int64_t kMostSide = 1 << 24;
  constexpr int64_t kFloat = sizeof(float);
  claim(state_name, std::min(tensors_.at(state_name).bytes(), kMostStateBytes));
  const Json state = parse_json<Json>(bytes_of(bytes_of_tensor(state_name)));
  const QuantizedFormat format{.block = state.at("blocksize"), .is_nested = state.contains("nested_offset")};
  const auto shape = state.at("shape").get<std::vector<int64_t>>();
  const bool is_matrix =
      shape.size() == 2 && std::min(shape[0], shape[1]) >= 1 && std::max(shape[0], shape[1]) <= kMostSide;
  if (!is_matrix || format.block < 32 || format.block > 4096 ||
      !std::has_single_bit(static_cast<uint64_t>(format.block)) ||
      (format.is_nested && state.at("nested_blocksize") != QuantizedFormat::kNestedBlock)) {
    throw InputError(
        "{} has a shape or blocks that are not supported; use the model without quantisation, with "
        "model.quantization=nf4",
        excerpt(name));
  }
  const int64_t blocks = divide_up(shape[0] * shape[1], format.block);
  claim(name, divide_up(shape[0] * shape[1], 2));
  claim(name + ".quant_map", 16 * kFloat);
  claim(name + ".absmax", format.is_nested ? blocks : blocks * kFloat);
  if (format.is_nested) {
    claim(name + ".nested_quant_map", 256 * kFloat);
    claim(name + ".nested_absmax", divide_up(blocks, QuantizedFormat::kNestedBlock) * kFloat);
  }
  tensors_[name] = {name, "BF16", shape};
  quantized_[name] = {format, member_or(state, "nested_offset", 0.0F)};
}

void StoredTensors::add_fp8(const std::string& name, const std::string& scales, std::array<int64_t, 2> tile) {
  TensorInfo& tensor = tensors_.at(name);
  if (tensor.shape.size() < 2 || tensor.shape.size() > 3 || tensor.elements() == 0)
    throw InputError("{} is in FP8, but is no matrix; {}", excerpt(name), kDamaged);
  const int64_t rows = tensor.shape.end()[-2], columns = tensor.shape.back();
  const TensorInfo stored = tensors_.at(scales);
  // In vLLM's form, only the shape of the scales tells whether one serves the whole matrix, or a row.
  if (scales.ends_with(kOwnScales) && stored.elements() == 1) tile = {};
  if (scales.ends_with(kOwnScales) && stored.elements() == rows && stored.shape[0] == rows) tile = {1, 0};
  const QuantizedFormat format{8, tile[1] > 0 ? tile[1] : columns, tile[0] > 0 ? tile[0] : rows, false,
                               tensor.elements() / rows / columns};
  const int64_t tiles =
      format.matrices * divide_up(rows, format.tile_rows) * divide_up(columns, format.block);
  tensor.dtype = "BF16";
  claim(scales, tiles * element_bytes(stored.dtype));
  quantized_[name] = {format, 0, scales};
}

void StoredTensors::add_mxfp4(const std::string& name) {
  constexpr int64_t kBlockBytes = 16;
  const TensorInfo codes = tensors_.at(name + std::string(kMxfp4Codes));
  if (codes.shape.size() != 4 || codes.shape[3] != kBlockBytes || codes.elements() == 0 ||
      owners_.contains(name))
    throw InputError("{} does not hold experts in MXFP4; {}", excerpt(codes.name), kDamaged);
  const QuantizedFormat format = mxfp4_format(codes.shape[0]);
  const std::string scales = name + "_scales";
  claim(codes.name, codes.bytes());
  claim(scales, codes.bytes() / kBlockBytes);
  tensors_[name] = {name, "BF16", {codes.shape[0], codes.shape[2] * format.block, codes.shape[1]}};
  quantized_[name] = {format, 0, scales};
  owners_[name] = owners_.at(codes.name);
}

const QuantizedFormat* StoredTensors::format_of(const std::string& name) const {
  const auto found = quantized_.find(name);
  return found != quantized_.end() ? &found->second.format : nullptr;
}

at::Tensor StoredTensors::bytes_of_tensor(const std::string& name) const {
  const TensorEntry& entry = file_of(name).entries().at(name);
  at::Tensor bytes = at::empty({TensorInfo{name, entry.dtype, entry.shape}.bytes()}, at::kByte);
  auto* next = static_cast<char*>(bytes.data_ptr());
  file_of(name).copy(name, [&](std::string_view piece) { next = std::ranges::copy(piece, next).out; });
  return bytes;
}

at::Tensor StoredTensors::fp8_scales(const std::string& name) const {
  const TensorEntry& entry = file_of(name).entries().at(name);
  if (entry.dtype == "U8" || entry.dtype == "F8_E8M0")
    return bytes_of_tensor(name).to(at::kFloat).sub_(127).exp2_();
  at::Tensor scales = at::empty({c10::multiply_integers(entry.shape)});
  file_of(name).read(name, scales);
  return scales;
}

std::array<TensorInfo, 2> StoredTensors::mxfp4_parts(const std::string& name) const {
  const auto stored = [&](const std::string& part) {
    const TensorEntry& entry = file_of(part).entries().at(part);
    return TensorInfo{part, entry.dtype, entry.shape};
  };
  return {stored(name + std::string(kMxfp4Codes)), stored(quantized_.at(name).scales)};
}

at::Tensor StoredTensors::read_mxfp4(const std::string& name) const {
  constexpr int kLargestFinite = 252;
  const at::Tensor codes = bytes_of_tensor(name + std::string(kMxfp4Codes));
  const at::Tensor exponents = bytes_of_tensor(quantized_.at(name).scales);
  if (exponents.max().item<int>() > kLargestFinite) refuse_not_finite(file_of(name).path(), name);
  // The files have a byte's first value in its low nibble.
  for (uint8_t& byte : std::span(codes.data_ptr<uint8_t>(), codes.numel())) byte = std::rotl(byte, 4);
  return pack_mxfp4(tensors_.at(name).shape, codes, exponents);
}

at::Tensor StoredTensors::read_with_codebook(const std::string& name) const {
  const auto& [format, offset, scales_name] = quantized_.at(name);
  const std::vector<int64_t>& shape = tensors_.at(name).shape;
  at::Tensor bytes = at::zeros({quantized_bytes(format, shape)}, at::kByte);
  const at::Tensor codes = bytes_of_tensor(name).view({format.matrices, -1});
  const at::Tensor scales =
      format.bits == 8
          ? fp8_scales(scales_name)
          : bytes_of_tensor(name + (format.is_nested ? ".nested_absmax" : ".absmax")).view(at::kFloat);
  const at::Tensor book = format.bits == 8
                              ? at::arange(256).to(at::kByte).view(at::kFloat8_e4m3fn).to(at::kFloat)
                              : bytes_of_tensor(name + ".quant_map").view(at::kFloat);
  // FP8's only codes that are not finite are 0x7f and 0xff.
  bool is_finite = all_finite(scales) &&
                   (format.bits == 8 ? codes.bitwise_and(0x7f).max().item<int>() < 0x7f : all_finite(book));
  for (int64_t index = 0; const QuantizedMatrix& matrix : matrices_in(format, shape, bytes)) {
    matrix.book.copy_(book);
    matrix.codes.copy_(codes[index]);
    matrix.scales.copy_(scales.view({format.matrices, -1})[index++]);
    if (!format.is_nested) continue;
    is_finite &= all_finite(matrix.scale_codebook.copy_(
                     bytes_of_tensor(name + ".nested_quant_map").view(at::kFloat))) &&
                 std::isfinite(offset);
    matrix.scale_codes.copy_(bytes_of_tensor(name + ".absmax"));
    matrix.offset.fill_(offset);
  }
  if (!is_finite) refuse_not_finite(file_of(name).path(), name);
  return bytes;
}

at::Tensor StoredTensors::read_codes(const std::string& name, ValueDigest* digest) const {
  at::Tensor bytes = quantized_.at(name).format.is_mxfp4() ? read_mxfp4(name) : read_with_codebook(name);
  // View the bytes as bf16, which a digest hashes unchanged.
  if (digest != nullptr) digest->add(bytes.view(at::kBFloat16));
  return bytes;
}

void StoredTensors::read(const std::string& name, const at::Tensor& into, ValueDigest* digest) const {
  const QuantizedFormat* format = format_of(name);
  if (format == nullptr) {
    file_of(name).read(name, into, digest);
    return;
  }
  ops::decode_parameter(*format, read_codes(name, digest), into.view(tensors_.at(name).shape));
}

void StoredTensors::add_to_digest(const std::string& name, ValueDigest& digest) const {
  if (quantized_.contains(name)) {
    static_cast<void>(read_codes(name, &digest));
  } else {
    file_of(name).add_to_digest(name, digest);
  }
}

void StoredTensors::copy(const std::string& name, const ByteSink& take) const {
  if (!quantized_.contains(name)) {
    file_of(name).copy(name, take);
    return;
  }
  const at::Tensor values = at::empty(tensors_.at(name).shape, at::kBFloat16);
  read(name, values, nullptr);
  take(bytes_of(values));
}

}  // namespace prefopt
