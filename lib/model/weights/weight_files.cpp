#include "model/weights/weight_files.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/json/json.h"
#include "base/text/unicode.h"
#include "formats/shards.h"

namespace prefopt {
namespace {

std::vector<TensorFile> open_files(const ModelSource& source, Weights kind) {
  const std::string pickled = kind == Weights::model ? "pytorch_model.bin" : "adapter_model.bin";
  std::vector<TensorFile> files;
  for (const std::string& single : {safetensors_name(kind), pickled}) {
    if (const auto path = source.find(single)) {
      files.emplace_back(*path);
      return files;
    }
    const auto index = source.find(single + kIndexEnding);
    if (!index) continue;
    const auto content = read_json_object<LargeJson>(*index);
    std::set<std::string> names;
    in_json_file(*index, [&] {
      for (const LargeJson& name : content.at("weight_map")) names.insert(name.get<std::string>());
    });
    for (const std::string& name : names) files.emplace_back(source.require(name));
    return files;
  }
  if (has_shards(source.folder()))
    throw InputError("{} holds a checkpoint's shards; `prefopt export` makes a folder of them that loads",
                     source.name());
  throw InputError("{} has neither {} nor {}, whole or in shards, and no other format is read{}",
                   source.name(), safetensors_name(kind), pickled, source.missing_advice());
}

constexpr const char* kMergeWithPeft = "merge it with PEFT, and name the result in model.path";

/// Refuses an unexpected tensor with a specific message, if it shows an unsupported adapter or quantisation.
void refuse_foreign_tensor(const std::string& path, const std::string& name,
                           const std::vector<int64_t>& shape) {
  if (name.ends_with(".weight_scale") || name.ends_with(".input_scale"))
    throw InputError(
        "{}: {} belongs to a weight that is not in FP8, which prefopt does not read; name the model that "
        "this one was quantised from",
        path, excerpt(name));
  if (name.find(".experts.0.") != std::string::npos && name.find(".lora_") != std::string::npos)
    throw InputError(
        "{}: this adapter has factors for each expert, as transformers 4 wrote them, which prefopt does "
        "not read; {}",
        path, kMergeWithPeft);
  if (name.starts_with("base_model.") &&
      (name.ends_with("embed_tokens.weight") || name.ends_with("lm_head.weight")))
    throw InputError(
        "{}: this adapter holds {}, which PEFT saves once the vocabulary was resized for added tokens; "
        "call resize_token_embeddings({}) on its base, and {}",
        path, excerpt(name), shape.empty() ? 0 : shape[0], kMergeWithPeft);
}

}  // namespace

WeightFiles::WeightFiles(const ModelSource& source, const Layout& layout, Weights kind, NewTokens new_tokens)
    : stored_(open_files(source, kind), layout.naming()),
      embedding_(layout.naming().embedding),
      new_tokens_(std::move(new_tokens)) {
  find_forms(layout);
  match(layout, source.name(),
        kind == Weights::model
            ? "the weights and config.json are not of one model; copy both again"
            : "the adapter is for another model, or adapts more than the layers' projections");
  std::map<std::string, int64_t> sizes;
  for (const auto& entry : forms_) {
    for (const TensorInfo& piece : entry.second) {
      if (stored_.format_of(piece.name) == nullptr)
        sizes[stored_.file_of(piece.name).type_of(piece.name).in_header] += piece.elements();
    }
  }
  if (sizes.empty()) return;
  type_ = StoredType::named(
              std::ranges::max_element(sizes, {}, [](const auto& entry) { return entry.second; })->first)
              .value_or(kFloat32);
}

bool WeightFiles::is_by_token(const Parameter& parameter) const {
  return parameter.name == embedding_ || parameter.name == kHead;
}

void WeightFiles::start_new_rows(const at::Tensor& matrix) const {
  if (new_tokens_.stored_rows == 0 && new_tokens_.rows.empty()) return;
  const int64_t stored = new_tokens_.stored_rows > 0 ? new_tokens_.stored_rows : matrix.size(0);
  const at::Tensor mean = at::zeros({matrix.size(1)}, matrix.options().dtype(at::kFloat));
  for (const at::Tensor& rows :
       matrix.narrow(0, 0, stored).split(std::max<int64_t>(kPieceElements / matrix.size(1), 1)))
    mean.add_(rows.sum(0, false, at::kFloat), ratio(1, stored));
  matrix.slice(0, stored).copy_(mean);
  for (const auto& [token, like] : new_tokens_.rows) matrix[token].copy_(like ? matrix[*like] : mean);
}

void WeightFiles::find_forms(const Layout& layout) {
  const auto find = [&](Parameter parameter) {
    if (is_by_token(parameter) && new_tokens_.stored_rows > 0) parameter.shape[0] = new_tokens_.stored_rows;
    return find_form(layout.naming(), parameter,
                     [&](const std::string& name) { return stored_.contains(name); });
  };
  for (const Parameter& parameter : layout.parameters()) {
    if (StoredForm form = find(parameter); !form.empty()) forms_[parameter.name] = std::move(form);
  }
  const Parameter* embedding = layout.find(embedding_);
  if (embedding == nullptr || layout.find(kHead) != nullptr) return;
  const StoredForm head = find({kHead, embedding->shape, embedding->kind});
  if (head.empty()) return;
  stored_head_ = head[0].name;
  // A tied model may store its embedding under the head's name alone. A reward model drops the head.
  head_is_tied_ = !forms_.emplace(embedding_, head).second && layout.find(kRewardHead) == nullptr;
}

void WeightFiles::match(const Layout& layout, const std::string& source, std::string_view advice) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const auto& entry : forms_) {
    for (const TensorInfo& piece : entry.second) shapes[piece.name] = piece.shape;
  }
  if (head_is_tied_) shapes[stored_head_] = forms_.at(embedding_)[0].shape;
  for (const auto& [name, entry] : stored_.all()) {
    const std::string path = stored_.file_of(name).path().string();
    if (const auto wanted = shapes.find(name); wanted != shapes.end()) {
      if (entry.shape == wanted->second) continue;
      throw InputError("{}: {} has the shape {}, but config.json implies {}; {}", path, name, entry.shape,
                       wanted->second, advice);
    }
    // RoPE's frequencies are derived, though older files store them.
    if (name == stored_head_ || name.ends_with("rotary_emb.inv_freq")) continue;
    refuse_foreign_tensor(path, name, entry.shape);
    if (!layout.naming().carries(name))
      throw InputError("{}: the model has no place for {}; {}", path, excerpt(name), advice);
    carried_.push_back(entry);
  }
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.name == kRewardHead) continue;
    for (const TensorInfo& piece :
         holds(parameter) ? forms_.at(parameter.name) : published_form(layout.naming(), parameter)) {
      if (!stored_.contains(piece.name))
        throw InputError("{}: no file holds {}; {}", source, piece.name, advice);
    }
  }
}

SourceTensors WeightFiles::inheritance(const Layout& layout, bool keeps_mxfp4) const {
  SourceTensors inherited{
      .carried = carried_,
      .copy = [this](const TensorInfo& tensor, const ByteSink& take) { stored_.copy(tensor.name, take); }};
  for (const Parameter& parameter : layout.parameters()) {
    if (!holds(parameter) || forms_.at(parameter.name)[0].name == stored_head_) continue;
    if (const auto format = format_of(parameter.name); keeps_mxfp4 && format && format->is_mxfp4()) {
      inherited.forms[parameter.name] = {};
      std::ranges::copy(stored_.mxfp4_parts(parameter.name), std::back_inserter(inherited.carried));
      continue;
    }
    TensorInfo& first = (inherited.forms[parameter.name] = forms_.at(parameter.name))[0];
    if (is_by_token(parameter)) first.shape = parameter.shape;
    // Some families keep a few sensitive numbers in float32, beside matrices in bf16.
    if (parameter.kind != Parameter::Kind::matrix && type_.scalar != at::kFloat &&
        stored_.all().at(first.name).dtype == kFloat32.in_header)
      first.dtype = kFloat32.in_header;
  }
  return inherited;
}

std::string WeightFiles::digest(const Layout& layout) const {
  const Waiting waiting("checking the weights");
  const Stopwatch stopwatch;
  Digest whole;
  for (const Parameter& parameter : layout.parameters()) {
    if (!holds(parameter)) continue;
    if (!digests_.contains(parameter.name)) {
      ValueDigest digest;
      for (const TensorInfo& piece : forms_.at(parameter.name)) stored_.add_to_digest(piece.name, digest);
      digests_[parameter.name] = digest.hex();
    }
    whole.add_bytes(digests_.at(parameter.name));
  }
  digest_seconds_ += stopwatch.seconds();
  return whole.hex();
}

std::string WeightFiles::fingerprint(const Layout& layout) const {
  Digest digest;
  for (const Parameter& parameter : layout.parameters()) {
    if (!holds(parameter)) continue;
    const std::string& name = forms_.at(parameter.name)[0].name;
    const at::Tensor values = stored_.file_of(name).sample(name);
    digest.add_bytes(bytes_of(values));
  }
  return digest.hex();
}

std::optional<QuantizedFormat> WeightFiles::format_of(const std::string& parameter) const {
  const StoredForm& form = forms_.at(parameter);
  const QuantizedFormat* first = stored_.format_of(form[0].name);
  for (const TensorInfo& piece : form) {
    const QuantizedFormat* own = stored_.format_of(piece.name);
    if (own == nullptr || *own != *first) return std::nullopt;
  }
  QuantizedFormat format = *first;
  format.matrices *= std::ssize(form);
  return format;
}

QuantizedFormats WeightFiles::formats() const {
  QuantizedFormats all;
  for (const auto& entry : forms_) {
    if (const auto format = format_of(entry.first)) all[entry.first] = *format;
  }
  return all;
}

void WeightFiles::for_tensors(const Parameter& parameter,
                              const std::function<void(const TensorInfo&, ValueDigest*)>& read) const {
  ValueDigest digest;
  for (const TensorInfo& piece : forms_.at(parameter.name))
    read(piece, digests_.contains(parameter.name) ? nullptr : &digest);
  digests_.emplace(parameter.name, digest.hex());
  digest_seconds_ += digest.seconds();
}

void WeightFiles::read(const Parameter& parameter, const at::Tensor& into) const {
  int64_t first = 0;
  for_tensors(parameter, [&](const TensorInfo& piece, ValueDigest* digest) {
    stored_.read(piece.name,
                 into.view(-1).narrow(0, std::exchange(first, first + piece.elements()), piece.elements()),
                 digest);
  });
  // If the stored head differs from the embedding, tying would change the model.
  if (parameter.name == embedding_ && head_is_tied_ &&
      !stored_.file_of(stored_head_)
           .holds(stored_head_, into.view(-1).narrow(0, 0, first).view(forms_.at(embedding_)[0].shape))) {
    throw InputError(
        "{}: {} differs from the embedding that config.json ties it to; set tie_word_embeddings to false",
        stored_.file_of(stored_head_).path().string(), stored_head_);
  }
  if (is_by_token(parameter)) start_new_rows(into.view(parameter.shape));
}

void WeightFiles::read_all(const Parameters& parameters, const std::function<void()>& pause) const {
  Progress progress("loading", std::ssize(parameters.layout().parameters()));
  for (int64_t done = 0; const Parameter& parameter : parameters.layout().parameters()) {
    if (parameter.format && parameter.format == format_of(parameter.name)) {
      std::vector<at::Tensor> codes;
      for_tensors(parameter, [&](const TensorInfo& piece, ValueDigest* digest) {
        codes.push_back(stored_.read_codes(piece.name, digest));
      });
      parameters.assign_codes(parameter, at::cat(codes));
    } else if (holds(parameter)) {
      parameters.assign(parameter, [&](const at::Tensor& into) { read(parameter, into); });
    }
    progress.advance_to(++done);
    if (pause) pause();
  }
}

void read_from_shards(const Shards& shards, const std::string& name, const StoredType& type, int64_t begin,
                      const at::Tensor& into) {
  const at::Tensor staged = at::empty({std::min(kPieceElements, into.numel())}, type.scalar);
  for (const at::Tensor& piece : into.split(kPieceElements)) {
    shards.read(name, begin, begin + piece.numel(), static_cast<char*>(staged.data_ptr()));
    begin += piece.copy_(staged.narrow(0, 0, piece.numel())).numel();
  }
}

void save_weights(const Layout& layout, const TensorSupply& values, Weights kind, const StoredType& type,
                  const fs::path& folder, int64_t shard_bytes, const SourceTensors& inherited) {
  const Waiting waiting("writing the weights");
  std::vector<TensorInfo> heads;
  std::vector<std::pair<const Parameter*, int64_t>> origins;  // each tensor's parameter and offset in it
  for (const Parameter& parameter : layout.parameters()) {
    const auto known = inherited.forms.find(parameter.name);
    const StoredForm form =
        known != inherited.forms.end() ? known->second : published_form(layout.naming(), parameter);
    for (int64_t first = 0; const TensorInfo& piece : form) {
      heads.push_back({piece.name, piece.dtype.empty() ? type.in_header : piece.dtype, piece.shape});
      origins.emplace_back(&parameter, std::exchange(first, first + piece.elements()));
    }
  }
  heads.insert(heads.end(), inherited.carried.begin(), inherited.carried.end());
  at::Tensor whole;
  write_weight_files(folder, heads, {kind, shard_bytes}, [&](File& file, size_t index) {
    const TensorInfo& head = heads[index];
    if (index >= origins.size()) {
      inherited.copy(head, [&](std::string_view bytes) { file.write(bytes); });
      return;
    }
    const auto [parameter, first] = origins[index];
    if (first == 0) whole = values(*parameter).reshape(-1);
    append_tensor(file, head.name, whole.narrow(0, first, head.elements()),
                  StoredType::named(head.dtype).value_or(type));
    if (first + head.elements() == whole.numel()) whole.reset();
  });
}

}  // namespace prefopt
