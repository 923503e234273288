#include "base/json/json_builder.h"

#include <unordered_map>

namespace prefopt {
namespace {

/// A SAX handler that builds a tree, and stops at the first limit that the text passes.
template <class Document>
class TreeBuilder {
 public:
  explicit TreeBuilder(JsonRules rules) : rules_(rules) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return spells_numbers() ? add(std::to_string(value)) : add(value); }
  bool number_unsigned(uint64_t value) { return spells_numbers() ? add(std::to_string(value)) : add(value); }
  bool number_float(double value, const std::string& spelling) {
    return spells_numbers() ? add(spelling) : add(value);
  }
  bool string(std::string& value) { return add(value); }
  static bool binary(Document::binary_t& /*value*/) { return false; }
  bool key(std::string& name) {
    auto& members = open_.back().members;
    if (std::ssize(members) == rules_.most_keys)
      throw InputError("an object has more than the limit of {} keys", rules_.most_keys);
    members.emplace_back(name, nullptr);
    return true;
  }
  bool start_object(size_t /*size*/) { return start(); }
  bool start_array(size_t /*size*/) { return start(); }
  bool end_object() {
    if constexpr (std::is_same_v<Document, Json>) {
      return end(make_object(std::move(open_.back().members)));
    } else {
      Document object = Document::object();
      for (auto& [name, value] : open_.back().members) object[std::move(name)] = std::move(value);
      return end(std::move(object));
    }
  }
  bool end_array() { return end(std::move(open_.back().items)); }
  template <class Exception>
  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const Exception& error) {
    throw error;
  }

  Document result() && { return std::move(open_.front().items.front()); }

 private:
  /// An object or an array that has not ended yet.
  struct Container {
    std::vector<std::pair<std::string, Document>> members;
    Document::array_t items;
  };

  [[nodiscard]] bool spells_numbers() const { return rules_.is_row && open_.size() == 2; }
  void count_value() {
    // A row has a lower limit of its own.
    if (!rules_.is_row && ++values_ > kMaxJsonValues)
      throw InputError("it holds more than the limit of {} values", kMaxJsonValues);
  }
  bool start() {
    if (open_.size() > kMaxJsonDepth) throw InputError("nested deeper than the limit of {}", kMaxJsonDepth);
    count_value();  // A container takes twice the memory of a plain value, and so counts twice.
    open_.emplace_back();
    return true;
  }
  bool end(Document value) {
    open_.pop_back();
    return add(std::move(value));
  }
  bool add(Document value) {
    count_value();
    Container& parent = open_.back();
    (parent.members.empty() ? parent.items.emplace_back() : parent.members.back().second) = std::move(value);
    return true;
  }

  JsonRules rules_;
  int64_t values_ = 0;
  std::vector<Container> open_{1};
};

}  // namespace

Json make_object(JsonMembers members) {
  constexpr size_t kFewKeys = 16;
  Json::object_t object;
  object.reserve(members.size());
  if (members.size() <= kFewKeys) {
    for (auto& [key, value] : members) object[key] = std::move(value);
    return object;
  }
  std::unordered_map<std::string_view, Json*> places;
  for (auto& [key, value] : members) {
    Json*& place = places[key];
    if (place == nullptr) place = &object.emplace_back(key, nullptr).second;
    *place = std::move(value);
  }
  return object;
}

template <class Document>
Document build_json(std::string_view text, JsonRules rules) {
  TreeBuilder<Document> builder(rules);
  Document::sax_parse(text, &builder);
  return std::move(builder).result();
}

template Json build_json<Json>(std::string_view, JsonRules);
template LargeJson build_json<LargeJson>(std::string_view, JsonRules);

}  // namespace prefopt
