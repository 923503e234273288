#include "commands/kept_rows.h"

#include "base/console/progress.h"
#include "base/quantities.h"
#include "base/text/unicode.h"
#include "config/objectives.h"
#include "report/findings/inspection.h"

namespace prefopt {
namespace {

/// The kept rows of `data.train` in order, with those that `data.eval_fraction` has split off.
template <class Item>
std::vector<const Item*> rows_of_train(const Dataset& data, const std::vector<Item>& trained,
                                       std::vector<const std::vector<Item>*> held_out) {
  if (data.eval_report) held_out.clear();
  held_out.push_back(&trained);
  std::vector<const Item*> all;
  for (const std::vector<Item>* side : held_out) {
    for (const Item& item : *side) all.push_back(&item);
  }
  std::ranges::stable_sort(all, {}, &Item::row);
  return all;
}

}  // namespace

KeptRowsFile::KeptRowsFile(const std::string& name, const Config& config)
    : name_(name),
      config_(config),
      file_(name, config.is_online() ? "{\"saved_row\":" : fmt::format("{{\"{}\":", kSavedRowNumber)) {
  for (const auto* sources : {&config.data.train, &config.data.eval}) {
    for (const Source& source : *sources) {
      if (std::error_code absent; fs::equivalent(expand_home(source.path), expand_home(name), absent))
        throw InputError("{} is one of the config's sources; name another file", name);
    }
  }
}

void KeptRowsFile::write(const Dataset& data, const std::set<int64_t>& left_out) const {
  const Algorithm& algorithm = find_algorithm(config_.objective.algo);
  int64_t lines = 0;
  const auto fill = [&](File& file) {
    const auto put = [&](const Json& line) {
      file.write(dump_json(line) + "\n");
      ++lines;
    };
    // A judge gets all of a prompt's columns, so they stay as they are.
    for (const OnlinePrompt* its : rows_of_train(data, data.prompts, {&data.eval_prompts})) {
      const OnlinePrompt& prompt = *its;
      Json line{{"saved_row", 0}};
      line.update(prompt.stated.columns);
      line["saved_row"] = prompt.row;
      put(line);
    }
    Json saved;
    for (int64_t last = 0, index = 0;
         const Example* its : rows_of_train(data, data.train, {&data.eval, &data.leaked})) {
      const Example& example = *its;
      if (left_out.contains(example.row)) continue;
      index = std::exchange(last, example.row) == example.row ? index + 1 : 0;
      if (index == 0) saved = archive_.find(example.row);
      if (index > 0 && config_.privacy.is_enabled() && !config_.privacy.unit_column)
        throw InputError(
            "row {} gives several thumbs, which would be saved as several units of privacy; save the rows "
            "with objective.algo=dpo, or set privacy.unit_column",
            example.row);
      Json line{{kSavedRowNumber, 0}};
      const Json& texts = saved["examples"].at(index);
      line.update(texts.is_null() ? as_token_ids(example, algorithm) : texts);
      line[kSavedRowNumber] = example.row;
      add_row_facts(line, example.facts);
      line[kSavedObjective] = format_as(algorithm.algo);
      if (config_.privacy.is_enabled()) line[kSavedUnit] = config_.privacy.unit_column.value_or("");
      line[kSavedColumns] = saved["columns"];
      put(line);
    }
  };
  file_.write(fill, Readers::owner);
  if (std::ranges::any_of(config_.data.train,
                          [](const Source& source) { return source.weight.value_or(1) != 1; }))
    warn(
        "the file has each row once, whatever its source's `weight`; to keep the weights, save each source "
        "to its own file");
  notice(printable(fmt::format(
      "wrote {} to {}, for objective.algo={}{}", counted(lines, "row"), name_, algorithm.algo,
      config_.data.eval_fraction > 0 ? "; the rows that data.eval_fraction holds out are among them" : "")));
}

}  // namespace prefopt
