#include "saved/gguf/file_type.h"

#include "base/error.h"

namespace prefopt::gguf {
namespace {

bool has_part(const Tensor& tensor, std::string_view part) {
  return tensor.name.find(part) != std::string::npos;
}
bool holds_values(const Tensor& tensor) {
  return has_part(tensor, "attn_v.weight") || has_part(tensor, "attn_qkv.weight");
}

/// Whether llama.cpp reads a tensor only in float32, or never quantises it.
bool stays_f32(const Tensor& tensor) {
  constexpr std::array kParts{"ffn_gate_inp.weight", "ssm_conv1d", "shortconv.conv.", "per_layer_model_proj"};
  return tensor.shape.size() == 1 || !tensor.name.ends_with(".weight") ||
         std::ranges::any_of(kParts, [&](const char* part) { return has_part(tensor, part); });
}

/// Whether a layer gets 6 bits in the mixes: the first eighth, the last eighth, and each third between them.
bool is_sensitive(int64_t layer, int64_t layers) {
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

/// Replaces a type whose blocks do not divide the rows.
Type fitted(Type type, int64_t width) {
  constexpr int64_t kBlock = 32, kSuperBlock = 256;
  if (type == Type::f32 || type == Type::f16 || type == Type::bf16 || width % kSuperBlock == 0) return type;
  if (width % kBlock != 0) return Type::f16;
  return type == Type::q4_k ? Type::q5_0 : type == Type::q5_k ? Type::q5_1 : Type::q8_0;
}

/// llama.cpp's mix of types for `q4_k_m`, `q5_k_m` and `q6_k`.
class Mix {
 public:
  Mix(const std::vector<Tensor>& tensors, Type usual, const Description& model)
      : usual_(usual),
        model_(model),
        is_tied_(std::ranges::count(tensors, "output.weight", &Tensor::name) == 0),
        value_tensors_(std::ranges::count_if(tensors, holds_values)) {}

  Type next(const Tensor& tensor) {
    // The keys and values of a mixture of eight experts are a tiny share of it.
    const bool has_eight_experts = model_.experts == 8;
    if (tensor.name == "output.weight" || (is_tied_ && has_part(tensor, "token_embd.weight")))
      return Type::q6_k;
    if (has_eight_experts && (holds_values(tensor) || has_part(tensor, "attn_k.weight"))) return Type::q8_0;
    if (has_eight_experts && has_part(tensor, "attn_output.weight")) return std::max(usual_, Type::q5_k);
    if (holds_values(tensor)) {
      if (is_sensitive(values_seen_++, value_tensors_)) return Type::q6_k;
      return model_.is_70b ? std::max(usual_, Type::q5_k) : usual_;
    }
    const bool is_down = has_part(tensor, "ffn_down");
    return is_down && is_sensitive(std::stoll(tensor.name.substr(std::size("blk.") - 1)), model_.layers)
               ? Type::q6_k
               : usual_;
  }

 private:
  Type usual_;
  const Description& model_;
  bool is_tied_;
  int64_t value_tensors_;
  int64_t values_seen_ = 0;
};

}  // namespace

const FileType& FileType::named(std::string_view name) {
  const auto* found = std::ranges::find(kFileTypes, name, &FileType::name);
  if (found == kFileTypes.end()) throw InputError("there is no GGUF type \"{}\"", excerpt(name));
  return *found;
}

void choose_types(std::vector<Tensor>& tensors, const FileType& file_type, const Description& model) {
  Mix mix(tensors, file_type.matrices, model);
  for (Tensor& tensor : tensors) {
    if (stays_f32(tensor)) {
      tensor.type = Type::f32;
    } else if (tensor.type != Type::mxfp4) {
      tensor.type =
          fitted(file_type.takes_importance() ? mix.next(tensor) : file_type.matrices, tensor.shape.back());
    }
  }
}

}  // namespace prefopt::gguf
