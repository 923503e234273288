#include "report/pages/model_card.h"

#include <fmt/ranges.h>

#include <set>

#include "base/os/text_file.h"
#include "base/text/unicode.h"
#include "config/objectives.h"
#include "data/sources/hub_path.h"
#include "report/findings/facts.h"
#include "report/findings/local_paths.h"
#include "report/findings/privacy_statement.h"
#include "report/findings/warnings.h"

namespace prefopt {
namespace {

constexpr std::string_view kOwnTag = "\ntags: [prefopt, ";
constexpr std::string_view kResultsHeading = "\n## Results\n";
constexpr std::string_view kPrivacyHeading = "\n## Privacy\n";
constexpr std::string_view kDataHeading = "\n## Data\n";
constexpr std::string_view kPeftLibrary = "\nlibrary_name: peft\n";
constexpr std::string_view kTransformersLibrary = "\nlibrary_name: transformers\n";

/// Wraps a user's text in a code span, so that Markdown and HTML in it have no effect.
std::string code(std::string_view text) {
  std::string fence = "`";
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fmt::format("{0}{1}{2}{1}{0}", fence, fence.size() > 1 ? " " : "",
                     replace_all(printable(text), "\n", "\\n"));
}

/// Escapes a sentence that may quote a user's text, so that Markdown shows it literally.
std::string prose(const std::string& text) {
  std::string escaped;
  for (const char c : replace_all(printable(without_local_paths(text)), "\n", " ")) {
    if (std::string_view("\\`*[]<>&~$|#").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string privacy_section(const Json& ledger) {
  std::string text(kPrivacyHeading);
  for (const std::string& paragraph : privacy_statement(ledger_without_local_paths(ledger)))
    text += fmt::format("\n{}\n", prose(paragraph));
  return text;
}

bool has_only_private_ancestors(const Json& ledger) {
  return std::ranges::all_of(member(ledger, "earlier_runs"),
                             [](const Json& earlier) { return member(earlier, "private") == true; });
}

std::string front_matter(const RunRecord& run) {
  const Config& config = run.config;
  std::string text =
      fmt::format("---{}pipeline_tag: text-{}", config.trains_adapter() ? kPeftLibrary : kTransformersLibrary,
                  has_reward_head(config.objective) ? "classification" : "generation");
  // The tag says that all of prefopt's training of these weights was private.
  const Json& ledger = run.summary.privacy;
  const bool is_private = member(ledger, "private") == true && has_only_private_ancestors(ledger);
  text += fmt::format("{}{}{}]\n", kOwnTag, find_algorithm(config.objective.algo).algo,
                      is_private ? ", differential-privacy" : "");
  std::set<std::string> sets;
  for (const auto& [key, value] : run.summary.origin.items()) {
    if (key == "datasets") {
      for (const Json& id : value) sets.insert(dump_json(id));
    } else {
      text += fmt::format("{}: {}\n", key, dump_json(value));
    }
  }
  for (const Source& source : config.data.train) {
    if (const std::string id = HubPath(source.path).id; !id.empty()) sets.insert(dump_json(id));
  }
  if (!sets.empty()) text += fmt::format("datasets: [{}]\n", fmt::join(sets, ", "));
  return text + "---\n";
}

}  // namespace

std::string model_card(const RunRecord& record) {
  const RunRecord run = without_local_paths(record);
  std::string card =
      fmt::format("{}\n# {}\n\nTuned from {} with prefopt {}. The base model's licence applies.\n\n",
                  front_matter(run), code(run.name), code(run.config.model.path), PREFOPT_VERSION);
  const auto add_list = [&](const FactList& facts) {
    for (const auto& [label, value] : facts) card += fmt::format("- {}: {}\n", label, code(value));
  };
  add_list(describe_run(run));
  if (const auto& commit = run.summary.versions.model_commit) add_list({{"base model's commit", *commit}});

  if (run.config.trains_adapter() && run.config.model.chat_template == "chatml")
    card +=
        "\nThis adapter has its own embedding and head for ChatML. If its tokenizer has more tokens than the "
        "base model, call "
        "`resize_token_embeddings(len(tokenizer))` on the base before you load the adapter.\n";

  card += fmt::format("{}\n", kResultsHeading);
  const Table results = tabulate(
      std::array{describe_evaluation(run.first_evaluation), describe_evaluation(run.last_evaluation)});
  card += results.empty()
              ? "The run had no held-out rows, so nothing shows how good the model is.\n"
              : "On held-out rows, with 95% intervals by prompt.\n\n| | before | after |\n|---|---|---|\n";
  for (const auto& row : results) card += fmt::format("| {} |\n", fmt::join(row, " | "));
  const SourceMetrics first = split_by_source(run.first_evaluation);
  for (const auto& [name, last] : split_by_source(run.last_evaluation)) {
    card += fmt::format("\nOn {} alone.\n\n| | before | after |\n|---|---|---|\n", code(name));
    for (const auto& row :
         tabulate(std::array{describe_evaluation(metrics_of_source(first, name)), describe_evaluation(last)}))
      card += fmt::format("| {} |\n", fmt::join(row, " | "));
  }
  for (const std::string& warning : find_warnings(run)) card += fmt::format("\n> {}\n", prose(warning));
  if (const Json& ledger = run.summary.privacy; !ledger.is_null()) card += privacy_section(ledger);
  if (const std::string signature = describe_signature(run.summary); !signature.empty())
    card += fmt::format("\n{}\n", prose(signature));

  card += fmt::format("{}\n", kDataHeading);
  add_list(describe_data(run));
  card += "\n## Settings\n\nThose that are not at their defaults:\n\n";
  add_list(describe_settings(run));
  return card;
}

std::optional<std::string> read_own_card(const fs::path& folder) {
  const fs::path path = folder / kModelCard;
  if (!fs::is_regular_file(path) ||
      LineReader(path, kMaxCardBytes).peek().find(kOwnTag) == std::string_view::npos)
    return std::nullopt;
  return read_text(path, kMaxCardBytes);
}

std::string card_after_merge(const std::string& card) {
  return replace_all(card, kPeftLibrary, kTransformersLibrary);
}

std::string card_with_serving(std::string card, const std::string& text) {
  constexpr std::string_view kHeading = "\n## Serving\n";
  const size_t end = std::min(card.find(kResultsHeading), card.size()),
               begin = std::min(card.find(kHeading), end);
  return card.replace(begin, end - begin, text.empty() ? "" : fmt::format("{}\n{}", kHeading, text));
}

std::string card_with_warning(std::string card, const std::string& warning) {
  const size_t after_results = std::min({card.find(kPrivacyHeading), card.find(kDataHeading), card.size()});
  return card.insert(after_results, fmt::format("\n> {}\n", prose(warning)));
}

std::string card_with_privacy(std::string card, const Json& ledger) {
  if (!has_only_private_ancestors(ledger)) card = replace_all(card, ", differential-privacy]\n", "]\n");
  if (const size_t line = card.find("\n- privacy: "); line != std::string::npos)
    card.replace(line, card.find('\n', line + 1) - line, "\n- privacy: " + code(describe_epsilon(ledger)));
  const size_t begin = std::min({card.find(kPrivacyHeading), card.find(kDataHeading), card.size()});
  const size_t end = card.find(kPrivacyHeading) == begin ? card.find("\n## ", begin + 1) : begin;
  return card.replace(begin, end - begin, privacy_section(ledger));
}

}  // namespace prefopt
