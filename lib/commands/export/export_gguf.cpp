#include "base/console/output_file.h"
#include "base/console/progress.h"
#include "base/os/text_file.h"
#include "base/text/shell.h"
#include "base/text/unicode.h"
#include "commands/export/export.h"
#include "commands/export/export_files.h"
#include "commands/export/gain_meter.h"
#include "commands/export/merged_model.h"
#include "report/pages/model_card.h"
#include "saved/gguf/file_type.h"
#include "saved/gguf/modelfile.h"
#include "saved/gguf/packed_files.h"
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

/// A GGUF file in a temporary folder beside its destination. It is removed unless it has been published.
struct Draft {
  Draft(const fs::path& out, int number) : path(partial_path(out) / fmt::format("{}.gguf", number)) {
    fs::create_directories(path.parent_path());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove(path, ignored);
    fs::remove(path.parent_path(), ignored);  // This fails while another draft is there.
  }

  fs::path path;
  std::optional<GainMeter::Kept> kept;
  std::string remark;  ///< a line on the importance matrix, if one was tried
};

/// Writes a model in any type, and measures the result.
class GgufExporter {
 public:
  /// Refuses a model that the engines would run differently, before any weights are read.
  GgufExporter(const ExportRequest& request, const fs::path& out)
      : request_(request),
        out_(out),
        saved_(open_for_export(request)),
        model_(MergedModel::folder_of(saved_)),
        description_(gguf::describe(model_.spec, model_.config)),
        tokenizer_(saved_.tokenizer_source()),
        stops_(model_.stop_tokens(tokenizer_.answer_endings())),
        metadata_(gguf::describe_vocabulary(tokenizer_, model_.spec.vocabulary, stops_)),
        companions_(saved_, saved_.adapter.has_value()) {
    if (!saved_.adapter && request.base)
      throw InputError("{} is a whole model, so --base has no effect; remove it", saved_.source);
    metadata_.insert(description_.metadata.begin(), description_.metadata.end());
    std::ranges::for_each(description_.warnings, [](const std::string& text) { warn(text); });
    if (model_.spec.is_multimodal()) notice("the file has the language model alone, so it takes no images");
  }

  std::string run(const gguf::FileType& type) {
    const std::string heading = gguf::modelfile_heading(out_.filename());
    const std::string for_ollama = gguf::modelfile(out_.filename(), tokenizer_, stops_,
                                                   model_.generation_config(), description_.target.name);
    if (const auto warning = check_merge_target(saved_, request_.into_original)) warn(*warning);
    const MergedModel merged(saved_, request_.into_original);
    check_rounding(merged, type);
    if (request_.measures) open_meter(merged, type);

    fs::create_directories(fs::absolute(out_).parent_path());
    remove_partials(out_);
    std::unique_ptr<Draft> draft = best_draft(merged, type);
    if (keeps_little(*draft)) refuse(merged, type, std::move(draft));
    const fs::path modelfile = modelfile_beside(out_, heading);
    // The GGUF file comes last, so an export that is killed can be repeated.
    OutputFile(modelfile, heading).write_and_keep_earlier(for_ollama);
    publish(draft->path, out_);
    return fmt::format(
        "wrote the {}model in {} to {} ({})\n{}{}to serve it: llama-server -m {}\nor: ollama create NAME -f "
        "{}\n",
        saved_.adapter ? "merged " : "", type.name, request_.out,
        format_bytes(static_cast<int64_t>(fs::file_size(out_))),
        draft->kept ? meter_->describe(*draft->kept) : "", draft->remark, shell_quote(out_.string()),
        shell_quote(modelfile.string()));
  }

 private:
  /// The most by which a file's gain may differ from the trained model's, as a share of that.
  static constexpr double kMostChange = 0.5;
  /// With a smaller error than this, an importance matrix has too little to add.
  static constexpr double kSlightError = 0.03;

  /// Warns of a 16-bit type that loses much, and finds out whether computing in bf16 would.
  void check_rounding(const MergedModel& merged, const gguf::FileType& type) {
    const std::optional<StoredType> plain = StoredType::named(to_upper(std::string(type.name)));
    if (!saved_.adapter) {
      // The base's weights are not on a quantised type's grid, so that does not round them back to where they
      // were.
      if (plain) companions_.warn_of_rounding(merged.base().held_type(), *plain);
      return;
    }
    const Rounding in_bf16 = merged.check(StoredType::named("BF16").value_or(kFloat32));
    saved_.needs_fp32 |= in_bf16.is_large();
    if (!plain) return;
    if (const Rounding own = plain->scalar == at::kBFloat16 ? in_bf16 : merged.check(*plain); own.is_large())
      warn(own.describe() + "; --gguf f32 keeps it whole");
  }

  /// The metadata of a file, with the files that prefopt needs to run it.
  [[nodiscard]] gguf::Metadata metadata_for(const gguf::FileType& type, bool has_mxfp4) const {
    gguf::Metadata metadata = metadata_;
    metadata["general.file_type"] = type.number;
    ExportFiles companions = companions_;
    // A type of 4 to 6 bits rounds far more than bf16 then does.
    if (saved_.needs_fp32 && !type.takes_importance() && type.name != "bf16")
      companions.mark_as_needing_fp32();
    if (const auto ledger = companions.files.find(kLedger); ledger != companions.files.end())
      metadata["prefopt.privacy_ledger"] = ledger->second;
    SmallFiles files = model_files(model_, companions.files, kFloat32, companions.endings, has_mxfp4);
    for (const char* unused : {kModelCard, "tokenizer.model"}) files.erase(unused);
    gguf::pack_files(std::move(files), metadata);
    return metadata;
  }

  void open_meter(const MergedModel& merged, const gguf::FileType& type) {
    const auto warn_unmeasured = [](std::string_view cause) {
      warn(fmt::format("the file is not measured, and may keep little of the training, since {}", cause));
    };
    try {
      meter_ = GainMeter::open(saved_, merged.keeps_mxfp4());
      if (!meter_ && type.takes_importance() && (saved_.adapter || !companions_.runs.runs().empty()))
        warn_unmeasured(
            "the model lies in no run with held-out rows; `prefopt eval CONFIG --model FILE` measures it on "
            "other rows");
    } catch (const InputError& error) {
      warn_unmeasured(fmt::format("the run cannot be evaluated here: {}", error.what()));
    } catch (const RunError& error) {
      warn_unmeasured(fmt::format("its evaluation failed: {}", error.what()));
    }
  }

  std::unique_ptr<Draft> write_draft(const MergedModel& merged, const gguf::FileType& type,
                                     const GainMeter::Importance& importance) {
    const gguf::ParameterReader read = std::cref(merged);
    const Layout layout = model_.spec.layout();
    const bool has_mxfp4 = merged.keeps_mxfp4() && type.name != "f32";
    std::vector<gguf::Tensor> tensors = description_.constants;
    for (const Parameter& parameter : layout.parameters()) {
      const auto own = importance.find(parameter.name);
      for (gguf::Tensor& tensor : gguf::tensors_of(parameter, model_.spec, description_, read,
                                                   own != importance.end() ? own->second : at::Tensor())) {
        // ggml's MXFP4 gives back the codes that such experts were decoded from.
        if (has_mxfp4 && is_in_mxfp4(model_.spec.formats, parameter.name)) tensor.type = gguf::Type::mxfp4;
        tensors.push_back(std::move(tensor));
      }
    }
    gguf::choose_types(tensors, type, description_);

    auto draft = std::make_unique<Draft>(out_, ++drafts_);
    gguf::write(draft->path, metadata_for(type, has_mxfp4), tensors);
    if (meter_) draft->kept = meter_->measure(draft->path);
    return draft;
  }

  /// Writes a type without an importance matrix and, if that loses something, with one. Returns the better.
  std::unique_ptr<Draft> best_draft(const MergedModel& merged, const gguf::FileType& type) {
    std::unique_ptr<Draft> plain = write_draft(merged, type, {});
    if (!plain->kept || !type.takes_importance() || !request_.tries_imatrix || !meter_->is_gain_clear() ||
        plain->kept->largest_error() < kSlightError)
      return plain;
    if (!importance_) importance_ = meter_->importance();
    if (importance_->empty()) return plain;
    const GainMeter::Kept without = *plain->kept;
    std::unique_ptr<Draft> weighted = write_draft(merged, type, *importance_);
    const GainMeter::Kept with = weighted->kept.value_or(without);
    plain->remark =
        fmt::format("it has no importance matrix; with one, it would keep {}\n", with.share_as_text());
    weighted->remark =
        fmt::format("it has an importance matrix from the training rows; without one, it would keep {}\n",
                    without.share_as_text());
    return std::move(with.largest_error() < without.largest_error() ? weighted : plain);
  }

  /// Rounding that drowns a small update can give any share, but then gives it a wide interval.
  [[nodiscard]] bool keeps_little(const Draft& draft) const {
    if (!draft.kept || !meter_->is_gain_clear()) return false;
    const bool keeps_enough =
        std::abs(draft.kept->share - 1) <= kMostChange && draft.kept->largest_error() < 1;
    return !keeps_enough;
  }

  /// Refuses a type, and tries the larger ones until it can name one that keeps enough.
  [[noreturn]] void refuse(const MergedModel& merged, const gguf::FileType& type,
                           std::unique_ptr<Draft> draft) {
    const auto share_of = [](const Draft& each) { return each.kept ? each.kept->share_as_text() : ""; };
    std::string cause = fmt::format(
        "nothing was written, since {} {}: the file shows {} of the gain on the held-out rows", type.name,
        draft->kept && draft->kept->share >= 1 - kMostChange ? "drowns the training in its rounding"
                                                             : "loses too much of the training",
        share_of(*draft));
    notice(fmt::format("{} is too coarse for this run, so larger types are tried", type.name));
    for (const gguf::FileType& larger : std::span(&type + 1, gguf::kFileTypes.end())) {
      if (larger.name == "bf16") continue;  // f16 is as small, and finer.
      draft.reset();
      draft = best_draft(merged, larger);
      if (!keeps_little(*draft))
        throw InputError("{}; use --gguf {}, which keeps {}, or add --no-measure to write {} all the same",
                         cause, larger.name, share_of(*draft), type.name);
      notice(fmt::format("{} shows {}", larger.name, share_of(*draft)));
    }
    throw InputError("{}; no other type keeps enough either; {}add --no-measure to write it all the same",
                     cause, request_.into_original ? "remove --into-original, or " : "");
  }

  const ExportRequest& request_;
  fs::path out_;
  SavedModel saved_;
  ModelFolder model_;
  gguf::Description description_;
  Tokenizer tokenizer_;
  Tokens stops_;
  gguf::Metadata metadata_;
  ExportFiles companions_;
  std::unique_ptr<GainMeter> meter_;
  std::optional<GainMeter::Importance> importance_;
  int drafts_ = 0;
};

}  // namespace

std::vector<std::string> gguf_types() {
  std::vector<std::string> names;
  for (const gguf::FileType& type : gguf::kFileTypes) names.emplace_back(type.name);
  return names;
}

std::string export_gguf(const ExportRequest& request, const std::string& type) {
  return GgufExporter(request, claim_gguf_file(request.out)).run(gguf::FileType::named(type));
}

}  // namespace prefopt
