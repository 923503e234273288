#include "base/json_builder.h"

#include <unordered_map>

namespace prefopt {
namespace {

/// A SAX handler that builds a Json tree.
class TreeBuilder {
 public:
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool key(std::string& name) {
    open_.back().members.emplace_back(name, nullptr);
    return true;
  }
  bool start_object(size_t /*size*/) { return start(); }
  bool start_array(size_t /*size*/) { return start(); }
  bool end_object() { return end(make_object(std::move(open_.back().members))); }
  bool end_array() { return end(std::move(open_.back().items)); }
  template <class Exception>
  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const Exception& error) {
    throw error;
  }

  Json result() && { return std::move(open_.front().items.front()); }

 private:
  /// An object or an array that has not ended yet.
  struct Container {
    JsonMembers members;
    Json::array_t items;
  };

  bool start() {
    open_.emplace_back();
    return true;
  }
  bool end(Json value) {
    open_.pop_back();
    return add(std::move(value));
  }
  bool add(Json value) {
    Container& parent = open_.back();
    (parent.members.empty() ? parent.items.emplace_back() : parent.members.back().second) = std::move(value);
    return true;
  }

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

Json parse_in_order(std::string_view text) {
  TreeBuilder builder;
  Json::sax_parse(text, &builder);
  return std::move(builder).result();
}

}  // namespace prefopt
