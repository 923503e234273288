#include "base/console/output_file.h"
#include "base/console/progress.h"
#include "base/os/text_file.h"
#include "base/text/shell.h"
#include "base/text/unicode.h"
#include "commands/export.h"
#include "commands/export_files.h"
#include "commands/merged_model.h"
#include "saved/gguf/modelfile.h"
#include "saved/gguf/tensors.h"
#include "saved/gguf/vocabulary.h"
#include "train/privacy/ledger.h"

namespace prefopt {
namespace {

fs::path claim_gguf_file(const std::string& name) {
  fs::path path = expand_home(name);
  if (path.extension() != ".gguf")
    throw InputError("{} does not end in .gguf; name a file such as model.gguf", name);
  if (fs::exists(fs::symlink_status(path)))
    throw InputError("{} exists; remove it, or name another file", name);
  const fs::path folder = fs::absolute(path).parent_path();
  if (const std::string why = why_unwritable(folder); !why.empty())
    throw InputError("cannot write {} ({}); name another file", name, why);
  return path;
}

/// Chooses `Modelfile`, which `ollama create` reads by default, unless another model has that name.
fs::path modelfile_beside(const fs::path& gguf, const std::string& heading) {
  const fs::path usual = gguf.parent_path() / "Modelfile";
  const bool is_free = !fs::exists(usual) || (fs::is_regular_file(usual) &&
                                              LineReader(usual, heading.size()).peek().starts_with(heading));
  return is_free ? usual : fs::path(gguf).replace_extension(".Modelfile");
}

}  // namespace

std::string export_gguf(const ExportRequest& request, const std::string& type) {
  const fs::path out = claim_gguf_file(request.out);
  const std::string heading = gguf::modelfile_heading(out.filename());
  const SavedModel saved = open_for_export(request);
  if (!saved.adapter && request.base)
    throw InputError("{} is a whole model, so --base has no effect; remove it", saved.source);

  const ModelFolder model = MergedModel::folder_of(saved);
  const gguf::Description description = gguf::describe(model.spec, model.config);
  const Tokenizer tokenizer(saved.tokenizer_source());
  const Tokens stops = model.stop_tokens(tokenizer.answer_endings());
  gguf::Metadata metadata = gguf::describe_vocabulary(tokenizer, model.spec.vocabulary, stops);
  metadata.insert(description.metadata.begin(), description.metadata.end());
  const std::string for_ollama = gguf::modelfile(out.filename(), tokenizer, stops, model.generation_config());
  if (model.spec.is_multimodal()) notice("the file has the language model alone, so it takes no images");

  if (const auto warning = check_merge_target(saved, request.into_original)) warn(*warning);
  const MergedModel merged(saved, request.into_original);
  const gguf::ParameterReader read = std::cref(merged);
  const std::vector<gguf::Tensor> tensors = gguf::tensors_of(model.spec, description, read);
  ExportFiles companions(saved, saved.adapter.has_value());
  if (const auto ledger = companions.files.find(kLedger); ledger != companions.files.end())
    metadata["prefopt.privacy_ledger"] = ledger->second;
  // The base's weights are not on q8_0's grid, so that type does not round them back to where they were.
  const StoredType narrow = StoredType::named(to_upper(type)).value_or(kFloat32);
  if (!saved.adapter) {
    companions.warn_of_rounding(merged.base().held_type(), narrow);
  } else if (const Rounding rounding = merged.check(narrow); rounding.is_large()) {
    warn(rounding.describe() + "; --gguf f32 keeps it whole");
  }

  fs::create_directories(fs::absolute(out).parent_path());
  const fs::path modelfile = modelfile_beside(out, heading);
  // The GGUF file comes last, so an export that is killed can be repeated.
  OutputFile(modelfile, heading).write_and_keep_earlier(for_ollama);
  gguf::write(out, metadata, tensors, type);
  return fmt::format(
      "wrote the {}model in {} to {}\nto serve it: llama-server -m {}\nor: ollama create NAME -f {}\n",
      saved.adapter ? "merged " : "", type, request.out, shell_quote(out.string()),
      shell_quote(modelfile.string()));
}

}  // namespace prefopt
