#include "report/findings/privacy_statement.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/quantities.h"

namespace prefopt {
namespace {

double number_in(const Json& ledger, const char* key) { return member_or<double>(ledger, key, NAN); }

std::vector<std::string> earlier_names(const Json& ledger, bool were_private) {
  std::vector<std::string> names;
  for (const Json& run : member(ledger, "earlier_runs")) {
    if (member(run, "private") == were_private) names.push_back(member_or<std::string>(run, "name", ""));
  }
  return names;
}

std::string describe_promise(const Json& ledger, const std::string& unit) {
  const double total = number_in(ledger, "total_epsilon");
  const double epsilon = std::isnan(total) ? number_in(ledger, "epsilon") : total;
  const std::string factor = epsilon < 14 ? fmt::format("{:.{}f}", std::exp(epsilon), epsilon < 4.6 ? 2 : 0)
                                          : fmt::format("{:.2g}", std::exp(epsilon));
  return fmt::format(
      "Whatever anyone does with the weights, adding or removing {} makes no outcome more than {} times as "
      "likely (e to the power of ε = {:.4g}), apart from an added chance of δ = {:.3g}. A lower ε is a "
      "stronger promise. It limits what can be learnt about one unit of the data, and not what the model "
      "learns from many units together.",
      unit == "row" ? "any one row" : "all the rows of any one " + unit.substr(unit.find("one ") + 4), factor,
      epsilon, number_in(ledger, "delta"));
}

}  // namespace

std::string describe_signature(const Summary& summary) {
  if (!summary.date || !summary.weights_sha256) return "";
  std::vector<std::string> files;
  for (const auto& [name, digest] : *summary.weights_sha256)
    files.push_back(fmt::format("{} ({})", name, digest));
  return fmt::format(
      "prefopt {} made this statement on {}, for the weights that the run saved. Their files and SHA-256 "
      "digests are: {}.",
      summary.versions.prefopt, *summary.date, fmt::join(files, ", "));
}

std::string describe_unit(const std::string& unit) { return (unit == "row" ? "each " : "all ") + unit; }

std::string describe_epsilon(const Json& ledger) {
  if (member(ledger, "private") != true) return "none, since privacy.insecure_seed is set";
  std::string text =
      fmt::format("ε = {:.4g} at δ = {:.3g} for {}", number_in(ledger, "epsilon"), number_in(ledger, "delta"),
                  describe_unit(member_or<std::string>(ledger, "unit", "row")));
  if (!earlier_names(ledger, true).empty()) {
    const double total = number_in(ledger, "total_epsilon");
    text += std::isnan(total)
                ? " in this run, and no total with the earlier private runs"
                : fmt::format(" in this run, and a total ε = {:.4g} with the earlier private runs", total);
  }
  return earlier_names(ledger, false).empty() ? text : text + "; an earlier run was not private";
}

std::vector<std::string> privacy_statement(const Json& ledger) {
  if (member(ledger, "private") != true)
    return {
        "This run is not private. It had privacy.insecure_seed, which is for tests, so its noise can be "
        "undone."};
  const auto unit = member_or<std::string>(ledger, "unit", "row");
  std::vector<std::string> paragraphs{
      fmt::format("This model was trained with differential privacy (DP-SGD), for {} on {} of data. {} The "
                  "guarantee is {}.",
                  counted(member_or<int64_t>(ledger, "steps", 0), "step"),
                  counted(member_or<int64_t>(ledger, "units", 0), "unit"),
                  unit == "row"
                      ? "The protected unit is one row, so a person with several rows is protected less."
                      : fmt::format("The protected unit is all {}, taken together.", unit),
                  describe_epsilon(ledger)),
      describe_promise(ledger, unit)};
  if (const auto names = earlier_names(ledger, true); !names.empty()) {
    paragraphs.push_back(fmt::format(
        "It builds on earlier private training: {}. {}", fmt::join(names, ", "),
        std::isnan(number_in(ledger, "total_epsilon"))
            ? "The earlier training did not all protect this unit, so no single ε covers data that was used "
              "both there and here. The promise above holds only for data that this run alone used."
            : "The total covers data that was used both there and here. For data that this run "
              "alone used, this run's own ε holds."));
  }
  if (const auto names = earlier_names(ledger, false); !names.empty()) {
    paragraphs.push_back(
        fmt::format("It builds on earlier training without privacy: {}. The rows that were used there are "
                    "not protected, even if this run used them too.",
                    fmt::join(names, ", ")));
  }
  paragraphs.emplace_back(
      "The promise assumes that one person's data is one unit, that the number of units and the held-out "
      "rows are public, that the machines were trusted, and that no other training of the starting model or "
      "the reference saw this data. It does not cover other runs on the same data, such as those that were "
      "tried to choose the settings.");
  return paragraphs;
}

}  // namespace prefopt
