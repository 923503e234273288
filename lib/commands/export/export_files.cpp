#include "commands/export/export_files.h"

#include "base/console/progress.h"
#include "base/json/versioned_json.h"
#include "report/pages/model_card.h"
#include "saved/serving.h"
#include "train/privacy/ledger.h"

namespace prefopt {

ExportFiles::ExportFiles(const SavedModel& saved, bool merges) {
  const ModelSource& source = saved.own_source();
  if (merges) runs.add(lineage_if_readable(saved.model.source), saved.model.source.name());
  runs.add(lineage_if_readable(source));
  if (has_tokenizer(saved.tokenizer_source())) {
    const Tokenizer tokenizer(saved.tokenizer_source());
    files = tokenizer.files();
    // A model that prefopt did not train keeps its own stop tokens and tokenizer class.
    if (merges ? saved.has_own_tokenizer() : !runs.runs().empty()) {
      endings = tokenizer.answer_endings();
    } else if (const auto config = saved.tokenizer_source().find("tokenizer_config.json")) {
      files["tokenizer_config.json"] = dump_json(read_json_object(*config), 2) + "\n";
    }
  }
  files = with_ledger(std::move(files), source.folder());
  if (const auto card = read_own_card(source.folder()))
    files[kModelCard] = merges ? card_after_merge(*card) : *card;

  notes_ = {saved.adapter && !merges ? saved.adapter->base : BaseIdentity(), runs, false, saved.prompt_format,
            saved.needs_fp32};
  if (files.contains(kLedger)) update_ledger(source);
  if (!runs.runs().empty() || (saved.adapter && !merges)) files[kNotes] = notes_.text();
}

void ExportFiles::mark_as_needing_fp32() {
  notes_.needs_fp32 = true;
  files[kNotes] = notes_.text();
}

void ExportFiles::state_serving(const ModelSpec& spec, const StoredType& type, bool has_mxfp4) {
  if (files.contains(kModelCard))
    files[kModelCard] = card_with_serving(files[kModelCard], serving_of_model(spec, type, has_mxfp4));
}

void ExportFiles::warn_with_card(const std::string& message) {
  warn(message);
  if (files.contains(kModelCard)) files[kModelCard] = card_with_warning(files[kModelCard], message);
}

void ExportFiles::warn_of_rounding(const StoredType& held, const StoredType& written) {
  if (written.scalar == at::kFloat || written.scalar == held.scalar || runs.runs().empty()) return;
  warn_with_card(
      fmt::format("these weights were rounded from {} to {}, which can undo much of a short training; "
                  "`prefopt eval --model` measures what is left",
                  held.in_option, written.in_option));
}

void ExportFiles::update_ledger(const ModelSource& source) {
  const fs::path path = source.folder() / kLedger;
  Json stored;
  try {
    stored = read_ledger(source);
  } catch (const InputError&) {
    return;  // The lineage has warned of the damage, and the file is copied as it is.
  }
  const Lineage earlier = runs.earlier();
  const Json ledger = in_json_file(path, [&] { return with_earlier_runs(stored, path, earlier); });
  notes_.needs_ledger = ledger.contains("id");
  if (notes_.needs_ledger) notes_.runs = earlier;
  if (ledger == stored) return;
  files[kLedger] = dump_checksummed_json(ledger);
  if (files.contains(kModelCard)) files[kModelCard] = card_with_privacy(files[kModelCard], ledger);
}

}  // namespace prefopt
