#include "config/options/yaml_file.h"

#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/error.h"

namespace prefopt {
namespace {

/// Checks the parser's events before any node is built, and throws if the tree would be endless or too large.
class YamlLimitCheck final : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    // yaml-cpp starts empty documents for ever at a token that can start none.
    if (std::exchange(document_start_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a stray comma or bracket follows the value");
  }
  void OnDocumentEnd() override { sizes_.clear(); }
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { OnScalar(mark, "", anchor, ""); }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    open(mark, anchor);
    grow(mark, value.size());
    close();
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!sizes_.contains(anchor)) throw YAML::ParserException(mark, "an alias stands within its own anchor");
    grow(mark, sizes_.at(anchor));
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  static constexpr size_t kBytesPerValue = 8;
  static constexpr size_t kMostBytes = size_t{8} << 20;

  void open(const YAML::Mark& mark, YAML::anchor_t anchor) {
    open_.emplace_back(anchor, size_);
    grow(mark, kBytesPerValue);
  }
  void close() {
    const auto [anchor, start] = open_.back();
    open_.pop_back();
    if (anchor != YAML::NullAnchor) sizes_[anchor] = size_ - start;
  }
  void grow(const YAML::Mark& mark, size_t bytes) {
    size_ += bytes;
    if (size_ > kMostBytes)
      throw YAML::ParserException(mark, "with its aliases written out, it is larger than the limit of 8 MiB");
  }

  int document_start_ = -1;
  size_t size_ = 0;
  std::vector<std::pair<YAML::anchor_t, size_t>> open_;  ///< open containers, with the size before each
  std::map<YAML::anchor_t, size_t> sizes_;
};

/// Parses all the documents of a YAML text, leaving out empty ones.
std::vector<YAML::Node> parse_yaml_documents(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  for (YamlLimitCheck check; parser.HandleNextDocument(check);) {
  }
  std::vector<YAML::Node> documents = YAML::LoadAll(text);
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  return documents;
}

}  // namespace

YAML::Node parse_yaml(const std::string& text) {
  const std::vector<YAML::Node> documents = parse_yaml_documents(text);
  if (documents.size() > 1) throw YAML::ParserException(documents[1].Mark(), "more text follows the value");
  return documents.empty() ? YAML::Node() : documents[0];
}

std::string_view advice_on_yaml(std::string_view text) {
  if (text.find("\n\t") != std::string_view::npos) return "; indent with spaces, not tabs";
  if (text.find("?]") != std::string_view::npos || text.find("?,") != std::string_view::npos)
    return "; within [...], put a text that has a ? in quotes";
  return "";
}

YAML::Node parse_yaml_map(const std::string& content, const fs::path& path) {
  // No-break spaces are invisible, and come with text copied from the web.
  for (const char* misplaced : {":\u00A0", "\n\u00A0"}) {
    const size_t at = content.find(misplaced);
    if (at == std::string::npos) continue;
    throw InputError("{}:{}: a no-break space stands where YAML needs a plain one; type the space again",
                     path.string(),
                     1 + std::ranges::count(std::string_view(content).substr(0, at + 1), '\n'));
  }
  try {
    const std::vector<YAML::Node> documents = parse_yaml_documents(content);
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
