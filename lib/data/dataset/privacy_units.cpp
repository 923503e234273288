#include "data/dataset/privacy_units.h"

#include <sys/stat.h>

#include <unordered_set>

namespace prefopt {
namespace {

[[noreturn]] void refuse_held_out(const std::string& source, int64_t row, std::string_view cause) {
  throw InputError(
      "data.eval: row {} of {} {}, and evaluation publishes what it finds without noise; evaluate on public "
      "rows of people who are not in data.train",
      row, source, cause);
}

std::string digest_of_tokens(const Example& example) {
  Digest digest;
  digest.add_field(bytes_in(example.prompt));
  for (const Answer& answer : example.answers) digest.add_field(bytes_in(answer));
  return digest.hex();
}

}  // namespace

void PrivacyUnits::add(const EncodingReport& report, std::span<Example> examples, bool by_column) {
  if (!by_column) {
    for (Example& example : examples) example.unit = count_ + example.row - 1;
    count_ += report.counts.rows;
    return;
  }
  for (auto example = examples.begin(); const auto& [row, key] : report.units) {
    const int64_t unit = numbers_.try_emplace(key, count_).first->second;
    count_ = std::ssize(numbers_);
    while (example != examples.end() && example->row == row) (example++)->unit = unit;
  }
}

void PrivacyUnits::require_once(const SourceFiles& source, const char* key) {
  for (const DataFile& file : source.files) {
    struct stat status{};
    if (::stat(file.path().c_str(), &status) != 0 || files_.emplace(status.st_dev, status.st_ino).second)
      continue;
    throw InputError(
        "{}: {} is already among the private rows, and privacy.dp_enabled lets a row be used once; name it "
        "once, and evaluate on public rows",
        key, file.name);
  }
}

void PrivacyUnits::refuse_private_units(const std::string& source, const EncodingReport& report) const {
  for (const auto& [row, key] : report.units) {
    if (numbers_.contains(key))
      refuse_held_out(source, row, "has an id in privacy.unit_column that the private rows have too");
  }
}

void refuse_private_rows(const std::string& source, std::span<const Example> held_out,
                         std::span<const Example> train) {
  std::unordered_set<uint64_t> prompts;
  for (const Example& example : held_out) prompts.insert(example.prompt_key);
  std::unordered_set<std::string> trained;
  for (const Example& example : train) {
    if (prompts.contains(example.prompt_key)) trained.insert(digest_of_tokens(example));
  }
  for (const Example& example : held_out) {
    if (trained.contains(digest_of_tokens(example)))
      refuse_held_out(source, example.row, "is also among the private rows");
  }
}

}  // namespace prefopt
