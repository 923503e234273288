// The part of Reference that reads and writes a checkpoint's file.

#include <algorithm>

#include "formats/safetensors_header.h"
#include "formats/safetensors_writer.h"
#include "train/reference.h"

namespace prefopt {
namespace {

constexpr std::array kSides{std::pair{"train", &Dataset::train}, std::pair{"eval", &Dataset::eval},
                            std::pair{"train_mismatches", &Dataset::train_mismatches},
                            std::pair{"eval_mismatches", &Dataset::eval_mismatches}};

/// Only a KTO run has mismatches.
auto sides_of(const Dataset& data) {
  return std::span(kSides).first(data.train_mismatches.empty() && data.eval_mismatches.empty() ? 2 : 4);
}

int64_t columns_of(const Dataset& data) {
  return std::max(most_answers(data.train), most_answers(data.eval));
}

template <class T>
std::vector<T> read_tensor(const File& file, const TensorEntries& entries, const std::string& name) {
  if (!entries.contains(name)) throw InputError("{} has no {}", file.path().string(), name);
  const TensorEntry& entry = entries.at(name);
  std::vector<T> values((entry.end - entry.begin) / sizeof(T));
  file.read_at(entry.begin, values.data(), static_cast<int64_t>(values.size() * sizeof(T)));
  return values;
}

}  // namespace

int64_t Reference::scored_count() const {
  const auto has_scores = [](const Example& example) { return !example.reference_logps.empty(); };
  int64_t count = 0;
  for (const auto& side : kSides) count += std::ranges::count_if(data_.*side.second, has_scores);
  return count;
}

std::string Reference::file_name() const {
  return fmt::format("reference/scores-{}.safetensors", scored_count());
}

std::string Reference::serialize() const {
  const int64_t columns = columns_of(data_);
  std::vector<TensorInfo> heads;
  std::string body;
  for (const auto& [side, examples] : sides_of(data_)) {
    std::vector<int64_t> places;
    for (int64_t place = 0; const Example& example : data_.*examples) {
      if (std::vector<double> row = example.reference_logps; !row.empty()) {
        row.resize(columns);
        body += bytes_in(row);
        places.push_back(place);
      }
      ++place;
    }
    body += bytes_in(places);
    heads.push_back({fmt::format("{}.logps", side), "F64", {std::ssize(places), columns}});
    heads.push_back({fmt::format("{}.examples", side), "I64", {std::ssize(places)}});
  }
  return safetensors_header(heads) + body;
}

void Reference::restore(const fs::path& path, bool with_held_out) {
  const File file(path, File::Mode::read);
  const TensorEntries entries = read_safetensors_header(file);
  for (const auto& [side, examples] : sides_of(data_)) {
    if (!with_held_out && (examples == &Dataset::eval || examples == &Dataset::eval_mismatches)) continue;
    const auto places = read_tensor<uint64_t>(file, entries, fmt::format("{}.examples", side));
    const auto logps = read_tensor<double>(file, entries, fmt::format("{}.logps", side));
    for (size_t index = 0; index < places.size(); ++index) {
      const size_t columns = logps.size() / places.size();
      if (places[index] >= (data_.*examples).size() ||
          (data_.*examples)[places[index]].answers.size() > columns)
        throw InputError("{} is not of this run's data", path.string());
      Example& example = (data_.*examples)[places[index]];
      const auto row = std::span(logps).subspan(index * columns, example.answers.size());
      example.reference_logps.assign(row.begin(), row.end());
    }
  }
}

}  // namespace prefopt
