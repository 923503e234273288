#include "data/encode/saved_rows.h"

#include <algorithm>

#include "base/text/unicode.h"

namespace prefopt {

Json as_saved_row(const Row& row, Needs needs) {
  if (row.form == Row::Form::ids || !row.unfinished.empty()) return {};
  Json saved{{kSavedRowNumber, 0}, {"prompt", row.prompt}};
  if (row.facts.is_list) {
    saved["answers"] = row.answers;
    for (const auto& score : row.scores) saved["scores"].push_back(score.value_or(0));
  } else if (row.answers.size() == 2) {
    saved["chosen"] = row.answers[0];
    saved["rejected"] = row.answers[1];
  } else {
    saved["completion"] = row.answers.at(0);
    // Under SFT, the label keeps a judged answer's earlier turns from being scored.
    if (row.kind.feedback != Feedback::none) saved["label"] = row.scores.at(0) > 0;
  }
  Json arguments = row.variables;
  if (arguments.erase("tools") > 0) saved["tools"] = row.variables["tools"];
  if (!arguments.empty()) saved["chat_template_kwargs"] = std::move(arguments);
  try {
    const Row again = parse_row(saved, {.needs = needs}, false);
    const bool is_same = again.form == row.form && again.prompt == row.prompt &&
                         again.answers == row.answers && again.prefill == row.prefill &&
                         LargeJson(again.variables) == LargeJson(row.variables);
    return is_same ? saved : Json();
  } catch (const InputError&) {
    return {};
  }
}

Json columns_to_save(const Json& object, const WantedColumns& columns, const ColumnFindings& findings) {
  if (object.contains(kSavedRowNumber)) return member(object, kSavedColumns);
  std::vector<std::string> paths = columns.others();
  for (const auto& entry : findings.ignored) paths.push_back(entry.first);
  Json kept = Json::object();
  for (const auto& [name, value] : object.items()) {
    const auto is_its = [start = plain_name(name) + "."](const std::string& path) {
      return plain_name(path) + "." == start;
    };
    const auto leads_into = [start = plain_name(name) + "."](const std::string& path) {
      return plain_name(path).starts_with(start);
    };
    if (!value.is_binary() &&
        (std::ranges::any_of(paths, is_its) || std::ranges::any_of(columns.others(), leads_into)))
      kept[name] = value;
  }
  return kept;
}

void RowArchive::add(int64_t row, const Json& saved) {
  const std::string text = dump_json(saved);
  places_.resize(std::max(std::ssize(places_), earlier_rows_ + row));
  places_[earlier_rows_ + row - 1] = {std::exchange(bytes_, bytes_ + std::ssize(text)), std::ssize(text)};
  file_.write(text);
}

Json RowArchive::find(int64_t row) const {
  const auto [offset, size] = places_.at(row - 1);
  std::string text(size, '\0');
  file_.read_at(offset, text.data(), size);
  return Json::parse(text);
}

}  // namespace prefopt
