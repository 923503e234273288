#include "report/pages/origin.h"

#include "base/os/text_file.h"
#include "config/options/yaml_file.h"
#include "report/pages/model_card.h"

namespace prefopt {
namespace {

/// A model card's YAML front matter. A card is optional, so one that cannot be read counts as empty.
YAML::Node front_matter_of(const ModelSource& source) {
  try {
    const auto path = source.find(kModelCard);
    const std::string card = path ? read_text(*path, kMaxCardBytes) : "";
    const size_t end = card.find("\n---");
    const YAML::Node matter =
        card.starts_with("---") && end != std::string::npos ? parse_yaml(card.substr(0, end)) : YAML::Node();
    return matter.IsMap() ? matter : YAML::Node(YAML::NodeType::Map);
  } catch (const std::runtime_error&) {
    return YAML::Node(YAML::NodeType::Map);
  }
}

/// A key's texts, whether it has one or a list.
std::vector<std::string> texts_under(const YAML::Node& matter, const char* key) {
  const YAML::Node node = matter[key];
  if (!node || node.IsMap()) return {};
  if (node.IsScalar()) return {node.Scalar()};
  std::vector<std::string> texts;
  for (const YAML::Node& each : node) {
    if (each.IsScalar()) texts.push_back(each.Scalar());
  }
  return texts;
}

}  // namespace

Json read_origin(const ModelSource& model, const ModelSource* adapter) {
  Json origin = Json::object();
  for (const ModelSource* source : {adapter, &model}) {
    if (source == nullptr) continue;
    const YAML::Node matter = front_matter_of(*source);
    const auto inherit = [&](const char* key) {
      if (const auto texts = texts_under(matter, key); !texts.empty())
        origin[key] = texts.size() == 1 ? Json(texts[0]) : Json(texts);
    };
    for (const char* key : {"license", "license_name", "license_link"}) inherit(key);
    // The hub refuses a card whose base is not a hub id, so a local folder passes on its own base.
    const bool is_on_hub = !source->commit().empty();
    if (source == &model && is_on_hub) {
      origin["base_model"] = model.name();
    } else if (std::ranges::count(texts_under(matter, "tags"), "prefopt") > 0) {
      inherit("base_model");
      for (const std::string& id : texts_under(matter, "datasets")) origin["datasets"].push_back(id);
    }
  }
  return origin;
}

}  // namespace prefopt
