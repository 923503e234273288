#include "config/yaml_file.h"

#include <algorithm>

#include "base/error.h"

namespace prefopt {

std::string_view advice_on_yaml(std::string_view text) {
  if (text.find("\n\t") != std::string_view::npos) return "; indent with spaces, not tabs";
  if (text.find("?]") != std::string_view::npos || text.find("?,") != std::string_view::npos)
    return "; within [...], put a text that has a ? in quotes";
  return "";
}

YAML::Node parse_yaml_map(const std::string& content, const fs::path& path) {
  for (const char* misplaced :
       {":\u00A0", "\n\u00A0"}) {  // Text copied from a web page has them, and they do not show.
    const size_t at = content.find(misplaced);
    if (at == std::string::npos) continue;
    throw InputError("{}:{}: a no-break space stands where YAML needs a plain one; type the space again",
                     path.string(),
                     1 + std::ranges::count(std::string_view(content).substr(0, at + 1), '\n'));
  }
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(content);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) {
      throw InputError("{}:{}: a second YAML document starts here; a config is one document", path.string(),
                       documents[1].Mark().line + 1);
    }
    if (!documents.empty() && !documents[0].IsMap()) {
      throw InputError("{}: expected a YAML map with sections such as `model:` and `data:`", path.string());
    }
    return documents.empty() ? YAML::Node() : documents[0];
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: not valid YAML ({}){}", path.string(), error.mark.line + 1, error.msg,
                     advice_on_yaml(content));
  }
}

}  // namespace prefopt
