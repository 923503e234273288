#include "model/families/quantization.h"

#include <algorithm>

#include "base/text/unicode.h"
#include "model/adapter/adapter.h"
#include "model/families/config_fields.h"

namespace prefopt {
namespace {

/// Gives `format` to each projection that is not under one of the `skipped` modules.
QuantizedFormats formats_of_projections(const ModelSpec& spec, QuantizedFormat format,
                                        const Json& skipped = {}) {
  QuantizedFormats formats;
  for (const AdapterSpec::Module& module : adaptable_modules(spec)) {
    const auto holds_it = [&](const Json& name) {
      return name.is_string() &&
             ("." + module.name + ".").find("." + name.get<std::string>() + ".") != std::string::npos;
    };
    if (std::ranges::any_of(skipped, holds_it)) continue;
    // Each expert's gate and up projections are quantised separately, as if they were modules.
    const bool has_halves = module.name.ends_with("gate_up_proj") && !module.is_transposed;
    format.matrices = module.experts == 0 ? 1 : module.experts * (has_halves ? 2 : 1);
    format.is_transposed = module.is_transposed;
    formats[module.weight] = format;
  }
  return formats;
}

QuantizedFormats formats_of_mxfp4_experts(const ModelSpec& spec) {
  QuantizedFormats formats;
  for (const AdapterSpec::Module& module : adaptable_modules(spec)) {
    if (module.is_transposed) formats[module.weight] = mxfp4_format(module.experts);
  }
  return formats;
}

/// Returns the rows and columns under one scale, as JSON, if the config is of plain FP8 weights. The result
/// is null where the files alone tell the scales' shape.
std::optional<Json> fp8_tile_of(const std::string& method, const Json& stated) {
  if (method == "fp8")
    return std::optional<Json>(std::in_place, stated.value("weight_block_size", Json{128, 128}));
  if (method == "fbgemm_fp8") return std::optional<Json>(std::in_place);
  if (method == "modelopt") {
    const Json& kind = member(stated, "quant_algo");
    return kind == "FP8" || kind == "FP8_PER_CHANNEL_PER_TOKEN" ? std::optional<Json>(std::in_place)
                                                                : std::nullopt;
  }
  // A sparse or rotated checkpoint has other tensors, or other maths.
  const Json& sparsity = member(member(stated, "sparsity_config"), "format");
  if (method != "compressed-tensors" || member(stated, "config_groups").empty() ||
      !(sparsity.is_null() || sparsity == "dense") || !member(stated, "transform_config").empty())
    return std::nullopt;
  Json tile;
  for (const Json& group : stated["config_groups"]) {
    const Json& weights = member(group, "weights");
    const Json& strategy = member(weights, "strategy");
    if (member(weights, "type") != "float" || member(weights, "num_bits") != 8 ||
        (strategy != "tensor" && strategy != "channel" && strategy != "block"))
      return std::nullopt;
    if (strategy == "block") tile = member(weights, "block_structure");
  }
  return std::optional<Json>(std::in_place, tile);
}

/// Names an unsupported quantisation for an error message.
std::string describe_method(const std::string& method, const Json& stated) {
  if (method == "bitsandbytes") return "bitsandbytes in 8 bits";
  const Json& kind = member(stated, method == "modelopt" ? "quant_algo" : "format");
  return method.empty()     ? stated.dump()
         : kind.is_string() ? fmt::format("{}, {}", method, kind.get<std::string>())
                            : method;
}

}  // namespace

void parse_quantization(ModelSpec& spec, const Json& config) {
  const Json& stated =
      member(config.contains("quantization_config") ? config : text_config(config), "quantization_config");
  if (stated.is_null()) return;
  const auto method =
      member_or<std::string>(stated, "quant_method", stated.contains("load_in_4bit") ? "bitsandbytes" : "");
  if (method == "bitsandbytes" && member_or(stated, "load_in_4bit", false)) {
    spec.quantization = Quantization::stored_in_4_bits;
    spec.formats =
        formats_of_projections(spec, {.is_nested = member_or(stated, "bnb_4bit_use_double_quant", false)},
                               member(stated, "llm_int8_skip_modules"));
  } else if (method == "mxfp4" && !formats_of_mxfp4_experts(spec).empty()) {
    spec.quantization = Quantization::stored_in_mxfp4;
    spec.formats = formats_of_mxfp4_experts(spec);
  } else if (const auto sides = fp8_tile_of(method, stated)) {
    if (!sides->is_null()) {
      const Json tile{{"weight_block_size", sides->at(0)}, {"weight_block_size[1]", sides->at(1)}};
      spec.naming.fp8_tile = {size_field(tile, "weight_block_size", kMaxWidth),
                              size_field(tile, "weight_block_size[1]", kMaxWidth)};
    }
    const auto [rows, columns] = spec.naming.fp8_tile;
    spec.quantization = Quantization::stored_in_fp8;
    spec.formats = formats_of_projections(
        spec, {8, columns > 0 ? columns : kMaxWidth, rows > 0 ? rows : kMaxWidth, false},
        member(stated, stated.contains("ignore") ? "ignore" : "modules_to_not_convert"));
  } else {
    throw InputError(
        "this \"quantization_config\" ({}) is not supported (supported: bitsandbytes in 4 bits, FP8, and "
        "gpt-oss's MXFP4); use the model without quantisation, with model.quantization=nf4",
        excerpt(describe_method(method, stated)));
  }
}

void choose_quantization(ModelSpec& spec, std::optional<Quantize> choice) {
  if (choice == Quantize::none) {
    spec.quantization = Quantization::none;
    spec.formats.clear();
  } else if (choice == Quantize::nf4 && spec.quantization != Quantization::stored_in_4_bits) {
    spec.quantization = Quantization::to_nf4;
    std::erase_if(spec.formats, [](const auto& entry) { return !entry.second.is_mxfp4(); });
    spec.formats.merge(formats_of_projections(spec, {}));
  }
}

ModelSpec with_stored_formats(ModelSpec spec, const QuantizedFormats& stored) {
  if (spec.quantization == Quantization::to_nf4) {
    // Experts that are dense in the files, though the config says otherwise, stay so.
    std::erase_if(spec.formats, [&](const auto& entry) {
      return entry.second.is_mxfp4() && !stored.contains(entry.first);
    });
  }
  if (spec.quantization == Quantization::none || spec.quantization == Quantization::to_nf4) return spec;
  spec.formats.clear();
  for (const AdapterSpec::Module& module : adaptable_modules(spec)) {
    if (const auto found = stored.find(module.weight); found != stored.end()) spec.formats.insert(*found);
  }
  return spec;
}

int64_t largest_decoded(const ModelSpec& spec, const Execution& execution) {
  if (spec.formats.empty()) return 0;
  // On a CPU several threads each decode one expert.
  constexpr int64_t kThreadsAtOnce = 4;
  int64_t largest = 0;
  for (const Block& block : spec.blocks) {
    for (const ProjectionSpec& projection : block.projections()) {
      const auto format = spec.formats.find(block.prefix() + projection.weight_of(projection.modules[0]));
      const int64_t experts = format != spec.formats.end()
                                  ? format->second.decoded_at_once(projection.experts)
                                  : projection.experts;
      const int64_t matrices = experts == 0 ? 1 : execution.takes_cuda_kernels() ? experts : kThreadsAtOnce;
      largest = std::max(largest, matrices * projection.inputs * projection.outputs());
    }
  }
  return largest;
}

}  // namespace prefopt
