#include "train/checkpoint/references.h"

#include <algorithm>

#include "formats/safetensors_header.h"
#include "formats/safetensors_writer.h"

namespace prefopt {
namespace {

constexpr std::array kSides{std::pair{"train", &Dataset::train}, std::pair{"eval", &Dataset::eval}};

template <class T>
std::vector<T> read_tensor(const File& file, const TensorEntries& entries, const std::string& name) {
  if (!entries.contains(name)) throw InputError("{} has no {}", file.path().string(), name);
  const TensorEntry& entry = entries.at(name);
  std::vector<T> values((entry.end - entry.begin) / sizeof(T));
  file.read_at(entry.begin, values.data(), static_cast<int64_t>(values.size() * sizeof(T)));
  return values;
}

}  // namespace

int64_t count_scored(const Dataset& data) {
  const auto is_scored = [](const Example& example) { return !example.reference_logps.empty(); };
  return std::ranges::count_if(data.train, is_scored) + std::ranges::count_if(data.eval, is_scored);
}

std::string serialize_references(const Dataset& data) {
  std::vector<TensorHead> heads;
  std::string body;
  for (const auto& [side, examples] : kSides) {
    std::vector<int64_t> places;
    for (int64_t place = 0; const Example& example : data.*examples) {
      if (!example.reference_logps.empty()) places.push_back(place);
      body += bytes_in(example.reference_logps);
      ++place;
    }
    body += bytes_in(places);
    heads.push_back(
        {fmt::format("{}.logps", side), "F64", {std::ssize(places), std::ssize(data.train.front().answers)}});
    heads.push_back({fmt::format("{}.examples", side), "I64", {std::ssize(places)}});
  }
  return safetensors_header(heads) + body;
}

void read_references(const fs::path& path, Dataset& data) {
  const File file(path, File::Mode::read);
  const TensorEntries entries = read_safetensors_header(file);
  const size_t answers = data.train.front().answers.size();
  for (const auto& [side, examples] : kSides) {
    const auto places = read_tensor<uint64_t>(file, entries, fmt::format("{}.examples", side));
    const auto logps = read_tensor<double>(file, entries, fmt::format("{}.logps", side));
    for (size_t index = 0; index < places.size(); ++index) {
      if (places[index] >= (data.*examples).size() || logps.size() != places.size() * answers)
        throw InputError("{} is not of this run's data", path.string());
      const auto row = std::span(logps).subspan(index * answers, answers);
      (data.*examples)[places[index]].reference_logps.assign(row.begin(), row.end());
    }
  }
}

}  // namespace prefopt
