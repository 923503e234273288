#include "data/dataset/data_warnings.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "config/options/data_types.h"
#include "data/rows/filter.h"

namespace prefopt {
namespace {

/// Advises how to use a column that looks like a part of the prompt.
std::string advise_on_prompt(const ColumnFindings& findings, const std::vector<std::string>& unused,
                             Columns columns, const ColumnSettings& spelling) {
  // An input follows its instruction, and anything else leads up to the question.
  std::vector<std::string> joined = findings.prompt_columns;
  for (const std::string& column : unused) {
    if (!joined.empty() && may_be_prompt_text(column))
      joined.insert(to_lower(column) == "input" ? joined.end() : joined.begin(), column);
  }
  columns.names.erase(Role::prompt);
  return joined.size() > findings.prompt_columns.size()
             ? "to join such a text to the prompt, set " +
                   columns_setting(columns, {{Role::prompt, joined}}, spelling)
             : "to use it, name it as prompt, system, history or tools in data.columns";
}

/// Explains what an unused column may be, and how to use it.
std::string explain_hint(Hint hint, const ColumnFindings& findings, const std::vector<std::string>& unused,
                         const Columns& columns, const ColumnSettings& spelling) {
  switch (hint) {
    case Hint::person:
      return fmt::format(
          "but may tell that one person has many rows, which ε for each row does not protect; to protect "
          "each person, set privacy.unit_column={}",
          printable(unused[0]));
    case Hint::label:
      return findings.roles.contains(Role::rejected)
                 ? "but may be a label; if it picks the better answer, name the answers as a and b, and it "
                   "as winner, in data.columns"
                 : "but may be a label; to train by it, name it as winner, label, score, scores or ranks in "
                   "data.columns";
    case Hint::weight:
      return "but may be a weight or a margin; to use it, name it as weight or margin in data.columns, or "
             "call a turn's `weight`";
    case Hint::prompt:
      return "but may be a part of the prompt; " + advise_on_prompt(findings, unused, columns, spelling);
    case Hint::split:
      return "but marks some of the rows as held out; to leave those out, give this source `where: {split: "
             "train}`";
    case Hint::answer:
      return "but may be a part of an answer; to train on it, write the answer as a message that has "
             "tool_calls or reasoning_content beside its content";
    default:
      return "since the chat template prints no tools; name one that does in model.chat_template";
  }
}

}  // namespace

std::string find_unused_columns(const ColumnFindings& findings, const RowOptions& options,
                                const std::set<Hint>& hints, const ColumnSettings& spelling) {
  const auto is_ignored = [&](const std::string& column) {
    return std::ranges::any_of(options.ignored, [&](const std::string& name) {
      return name == "*" || (plain_name(column) + ".").starts_with(plain_name(name) + ".");
    });
  };
  // A message's field is listed as ignored since no template prints it, even if it is the row's feedback.
  const auto is_feedback = [&](const std::string& column) {
    return column.starts_with("messages.") &&
           std::ranges::any_of(options.columns.names, [&](const auto& entry) {
             return (entry.first == Role::label || entry.first == Role::score) &&
                    entry.second[0].ends_with(column.substr(column.rfind('.')));
           });
  };
  std::vector<std::string> causes, all = options.ignored;
  for (const Hint hint : hints) {
    std::vector<std::string> unused;
    for (const auto& [column, its_hint] : findings.ignored) {
      if (its_hint == hint && !is_ignored(column) && !is_feedback(column)) unused.push_back(column);
    }
    if (unused.empty()) continue;
    all.insert(all.end(), unused.begin(), unused.end());
    causes.push_back(printable(fmt::format("\"{}\" would be ignored, {}", fmt::join(unused, "\", \""),
                                           explain_hint(hint, findings, unused, options.columns, spelling))));
  }
  return causes.empty() ? ""
                        : fmt::format("{}. To go on without, set {}{}", fmt::join(causes, ". "),
                                      spelling.ignore, printable(dump_json(all)));
}

void refuse_unapplied_feedback(const std::string& source, const EncodingSettings& settings,
                               const Counts& counts, const std::set<Hint>& hints) {
  const ColumnFindings& findings = counts.findings;
  const Thumbs& thumbs = settings.row.thumbs;
  std::string cause = find_filter_mistake(settings.row.columns, counts);
  if (cause.empty()) cause = find_unused_columns(findings, settings.row, hints);
  if (cause.empty() && findings.numeric_thumbs.contains(0) && findings.numeric_thumbs.contains(-1))
    cause =
        "its labels have both 0 and -1, so 0 may be neutral; say what they mean, as in data.thumbs={up: 1, "
        "down: -1}";
  if (cause.empty() && settings.row.needs == Needs::best_answer && !findings.score_range.empty() &&
      !thumbs.has_scale() && !thumbs.by_rank) {
    cause = fmt::format(
        "its answers have scores from {:g} to {:g}, and SFT must not imitate a bad one; set "
        "data.thumbs={{at_least: SCORE}} to the "
        "lowest score that is good enough, or data.thumbs=best to take each prompt's best answer whatever "
        "its score",
        findings.score_range[0], findings.score_range[1]);
  }
  if (cause.empty()) return;
  throw RowError(
      fmt::format("{}: {}", source, cause),
      fmt::format("{}: its columns would not be used as they seem to be meant; {}", source, kAskInspect));
}

void warn_of_rows(const std::string& source, const EncodingSettings& settings, const EncodingReport& report) {
  const Counts& counts = report.counts;
  for (const std::string& message : report.skipped) warn("skipping " + message);
  for (const std::string& value : find_unmatched_values(settings.row.columns.where, counts.findings))
    warn(printable(
        fmt::format("data.where names {}, which no row of {} has; check its spelling", value, source)));
  if (const auto rows = counts.rows_with(Note::special_token);
      !rows.empty() && settings.encoding.special_tokens == SpecialTokens::parse) {
    warn(
        fmt::format("in {} of the rows of {} ({}), a message spells a special token, which the model gets as "
                    "that token, so a row can forge a turn; data.special_tokens=text keeps it text",
                    rows.size(), source, list_first_rows(rows)));
  }
  if (!settings.row.as_chat && counts.has(Notation::text) &&
      counts.has_kind(&RowKind::is_written_as_messages)) {
    warn(fmt::format(
        "{} has rows of plain text among conversations; data.as_chat would give all the chat template",
        source));
  }
  for (const Drop drop : {Drop::no_rival, Drop::frame_too_long, Drop::too_long}) {
    const auto found = counts.dropped.find(drop);
    if (found == counts.dropped.end() || counts.kept() == 0) continue;
    Counts alone;
    alone.dropped.insert(*found);
    alone.findings = counts.findings;
    warn(fmt::format("{} of the {} rows of {} are left out; {}", found->second.size(), counts.rows, source,
                     advise_on_drops(alone)));
  }
}

void warn_of_imbalance(const ObjectiveConfig& objective, std::span<const Example> thumbs) {
  std::array<double, 2> totals{};
  for (const Example& thumb : thumbs) totals.at(thumb.answers[0].label > 0 ? 1 : 0) += thumb.facts.weight;
  const auto [down, up] = totals;
  if (up == 0 || down == 0) {
    warn(fmt::format("every training row is a thumbs-{}, so the model sees no contrast",
                     up == 0 ? "down" : "up"));
    return;
  }
  // KTO's paper advises a ratio of 1 to 4/3. A warning is for data well outside that.
  const double balance = objective.desirable_weight * up / (objective.undesirable_weight * down);
  if (balance >= 0.75 && balance <= 1.75) return;
  warn(
      fmt::format("the thumbs-up weigh {:.2g} times as much as the thumbs-down, and KTO's paper advises 1 to "
                  "1.33; set objective.desirable_weight={:.3g}",
                  balance, objective.undesirable_weight * down / up));
}

std::string advise_on_drops(const Counts& counts) {
  const auto most = std::ranges::max_element(counts.dropped, {}, [](const auto& entry) {
    return entry.first == Drop::filtered ? 0 : entry.second.size();
  });
  switch (most == counts.dropped.end() ? Drop::malformed : most->first) {
    case Drop::no_prompt:
      return "name the prompt's column in data.columns";
    case Drop::no_rival:
      return std::string("an answer is ranked against the others to the same prompt, and these have none. ") +
             (counts.findings.score_range.empty()
                  ? "For thumbs, set objective.algo=kto"
                  : "Say which scores are good and which are bad, as in data.thumbs={at_least: 4, at_most: "
                    "2}, and set objective.algo=kto");
    case Drop::too_long:
      return "their last question or an answer would be cut, so shorten them, or set a data.max_length that "
             "they fit; data.max_prompt_length lets a prompt lose its start";
    case Drop::neutral:
      return "check data.thumbs against the labels or scores that the rows have";
    case Drop::no_feedback:
      return "fill in the feedback, or name its column in data.columns";
    case Drop::frame_too_long:
      return "their system prompt, tools and template leave no room for the turns, so raise data.max_length "
             "and any data.max_prompt_length";
    case Drop::no_answer:
      return fmt::format("check that each answer has a turn of the assistant whose weight is not 0; {}",
                         kOnlyPrompts);
    case Drop::tie:
      return "check the column of the winner or the scores, and data.winner";
    default:
      return "check the rows and data.max_length";
  }
}

void refuse_unused_roles(const DataConfig& data, const ObjectiveConfig& objective, const Counts& counts) {
  const std::set<Role>& found = counts.findings.roles;
  const auto is_found = [&](Role role) {
    const bool is_answer = role == Role::chosen || role == Role::completion;
    return is_answer ? found.contains(Role::chosen) || found.contains(Role::completion)
                     : found.contains(role);
  };
  const auto complain = [&](const std::string& message) {
    if (!data.max_rows) throw InputError("{}", message);
    warn(message);  // A trial's few rows may lack what later ones have.
  };
  for (const Source& source : data.train) {
    const Columns columns = source.columns.value_or(data.columns);
    for (const auto& [role, names] : columns.names) {
      if (is_found(role) || (role == Role::rejected && is_sft(objective))) continue;
      complain(
          fmt::format("data.columns names \"{}\" as {}, which no training row has, or has a use for; check "
                      "the name, or remove it",
                      excerpt(names[0]), name_of(role)));
    }
    if (!source.winner.value_or(data.winner).empty() && !found.contains(Role::winner))
      complain(
          "data.winner has no effect, since no training row has a winner; name a, b and winner in "
          "data.columns, or remove it");
  }
}

}  // namespace prefopt
