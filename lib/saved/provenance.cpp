#include "saved/provenance.h"

#include "base/console/progress.h"
#include "report/pages/model_card.h"
#include "report/run_files.h"
#include "train/privacy/ledger.h"

namespace prefopt {
namespace {

/// Whether a folder is a run's result or one of its checkpoints.
bool lies_in_run(const fs::path& folder) {
  const fs::path own = fs::canonical(folder);
  if (own.parent_path().filename() == run_files::kCheckpoints)
    return is_run_folder(own.parent_path().parent_path());
  return (own.filename() == run_files::kModel || own.filename() == run_files::kAdapter) &&
         is_run_folder(own.parent_path());
}

constexpr auto kPromptForms = std::to_array<std::string_view>({"text", "transcript", "chat"});

PromptFormat parse_prompt_format(const Json& stored) {
  const auto special = parse_choice<SpecialTokens>(stored.at("special_tokens").get<std::string>());
  const auto* form = std::ranges::find(kPromptForms, stored.at("prompt_form").get<std::string>());
  if (!special || form == kPromptForms.end())
    throw InputError("\"reading\" has a value that this prefopt does not know; upgrade prefopt");
  return {stored.at("as_chat").is_null() ? std::nullopt : std::optional(stored["as_chat"].get<bool>()),
          *special, static_cast<PromptForm>(form - kPromptForms.begin()),
          member_or(stored, "pads_as_base", false)};
}

}  // namespace

PromptFormat PromptFormat::of_earlier_model(const std::optional<fs::path>& run) {
  if (!run) return {false, SpecialTokens::parse};
  const DataConfig data = load_config(*run / run_files::kConfig).data;
  return {data.as_chat, data.special_tokens};
}

Notes Notes::read(const ModelSource& source) {
  const auto path = source.find(kNotes);
  if (!path) return {};
  const Json stored = read_json_object(*path);
  return in_json_file(*path, [&] {
    if (member_or(stored, "format_version", kNotesFormat) > kNotesFormat)
      throw InputError("a later prefopt wrote this; upgrade prefopt");
    Notes notes{{member_or<std::string>(stored, "base_digest", ""),
                 member_or<std::string>(stored, "base_fingerprint", "")},
                {}};
    const auto quantization = member_or<std::string>(stored, "base_quantization", "");
    if (!quantization.empty() && quantization != "nf4")
      throw InputError("\"base_quantization\" must be nf4, if it is given");
    notes.base.was_nf4 = !quantization.empty();
    notes.base.vocabulary = member_or<int64_t>(stored, "vocabulary", 0);
    notes.needs_ledger = member_or(stored, "needs_ledger", false);
    notes.needs_fp32 = member_or(stored, "needs_fp32", false);
    if (stored.contains("reading")) notes.prompt_format = parse_prompt_format(stored["reading"]);
    if (stored.contains("runs")) notes.runs.emplace(stored["runs"]);
    return notes;
  });
}

std::string Notes::text() const {
  Json stored{{"format_version", kNotesFormat}};
  if (!base.digest.empty()) stored["base_digest"] = base.digest;
  if (!base.fingerprint.empty()) stored["base_fingerprint"] = base.fingerprint;
  if (base.was_nf4) stored["base_quantization"] = "nf4";
  if (base.vocabulary > 0) stored["vocabulary"] = base.vocabulary;
  if (needs_ledger) stored["needs_ledger"] = true;
  if (needs_fp32) stored["needs_fp32"] = true;
  if (prompt_format) {
    stored["reading"] = {{"as_chat", prompt_format->as_chat ? Json(*prompt_format->as_chat) : Json()},
                         {"special_tokens", format_as(prompt_format->special_tokens)},
                         {"prompt_form", kPromptForms.at(static_cast<size_t>(prompt_format->form))},
                         {"pads_as_base", prompt_format->pads_as_base}};
  }
  stored["runs"] = runs.value_or(Lineage()).json();
  return dump_json(stored, 2) + "\n";
}

Json read_ledger(const ModelSource& source) {
  const auto path = source.find(kLedger);
  if (!path) return {};
  return read_ledger_file(*path, "what its run spent is unknown; put back the file as the run left it");
}

Lineage lineage_of(const ModelSource& source) {
  const Notes notes = Notes::read(source);
  const Json ledger = read_ledger(source);
  const fs::path ledger_path = source.folder() / kLedger;
  Lineage lineage = notes.runs.value_or(Lineage());
  if (ledger.is_null()) {
    if (notes.needs_ledger)
      throw InputError(
          "{} is of a private run but has no {}, so what that run spent is unknown; put back the file",
          source.name(), kLedger);
    const auto has_own_card = [&] { return source.find(kModelCard) && read_own_card(source.folder()); };
    if (!notes.runs && (lies_in_run(source.folder()) || !notes.base.fingerprint.empty() || has_own_card()))
      lineage.add(Ancestor{});
    return lineage;
  }
  in_json_file(ledger_path, [&] {
    lineage.add(Lineage(member(ledger, "earlier_runs")));
    // A ledger of format 1 has no id, so an export lists its run in the notes.
    if (ledger.contains("id") || !notes.runs) lineage.add(run_of_ledger(ledger, ledger_path));
  });
  return lineage;
}

Lineage lineage_if_readable(const ModelSource& source) {
  try {
    return lineage_of(source);
  } catch (const InputError& error) {
    warn(fmt::format("{} is taken to have been trained without privacy: {}", source.name(), error.what()));
    Lineage unknown;
    unknown.add(Ancestor{});
    return unknown;
  }
}

}  // namespace prefopt
