#include "run/online/round_files.h"

#include <numeric>

#include "base/os/text_file.h"
#include "report/run_files.h"

namespace prefopt {
namespace {

constexpr int kRoundFormat = 1;

}  // namespace

RoundFile::RoundFile(const fs::path& run, int64_t number, std::span<const OnlinePrompt> prompts,
                     std::string judge)
    : path_(run / run_files::kRounds / fmt::format("{:02}.jsonl", number)),
      unjudged_(fs::path(path_).replace_extension(".unjudged")),
      prompts_(prompts),
      judge_(std::move(judge)) {}

std::string RoundFile::line_of(const Round& round, size_t prompt) const {
  const auto& [answers, scores] = round[prompt];
  if (answers.empty()) return "";
  const OnlinePrompt& own = prompts_[prompt];
  std::vector<size_t> order(answers.size());
  std::iota(order.begin(), order.end(), 0);
  if (!scores.empty())
    std::ranges::stable_sort(order, std::greater(), [&](size_t sample) { return scores[sample]; });
  Json line{{"prompt", own.stated.as_written()}};
  Json sampled{{"format_version", kRoundFormat},
               {"row", own.row},
               {"judge", judge_},
               {"prompt_ids", own.tokens},
               {"numbers", order}};
  for (const size_t sample : order) {
    line["answers"].push_back(answers[sample].text);
    if (!scores.empty()) line["scores"].push_back(scores[sample]);
    sampled["token_ids"].push_back(answers[sample].tokens);
    sampled["stopped"].push_back(answers[sample].has_stopped);
  }
  if (!own.stated.row.variables.empty()) line["chat_template_kwargs"] = own.stated.row.variables;
  line["sampled"] = std::move(sampled);
  return dump_json(line) + "\n";
}

std::string RoundFile::lines_of(const Round& round) const {
  std::string lines;
  for (size_t prompt = 0; prompt < round.size(); ++prompt) lines += line_of(round, prompt);
  return lines;
}

void RoundFile::read_line(const Json& line, Round& round) const {
  const Json& sampled = line.at("sampled");
  if (sampled.at("format_version") > kRoundFormat)
    throw RunError("{}: a later prefopt wrote this; upgrade prefopt", path_.string());
  const auto found =
      std::ranges::lower_bound(prompts_, sampled.at("row").get<int64_t>(), {}, &OnlinePrompt::row);
  if (found == prompts_.end() || sampled.at("prompt_ids") != Json(found->tokens))
    throw InputError("its prompt is not one of this run's");
  const auto numbers = sampled.at("numbers").get<std::vector<size_t>>();
  const bool is_judged = is_finished() || (line.contains("scores") && sampled.at("judge") == judge_);
  RoundEntry entry{std::vector<Generation>(numbers.size()),
                   std::vector<double>(is_judged ? numbers.size() : 0)};
  for (size_t place = 0; place < numbers.size() && numbers[place] < numbers.size(); ++place) {
    entry.answers[numbers[place]] = {sampled.at("token_ids").at(place), line.at("answers").at(place),
                                     sampled.at("stopped").at(place)};
    if (is_judged) entry.scores[numbers[place]] = line.at("scores").at(place);
  }
  const auto is_missing = [](const Generation& answer) { return answer.tokens.empty(); };
  if (numbers.size() < 2 || std::ranges::any_of(entry.answers, is_missing))
    throw InputError("it lacks a sample");
  round[found - prompts_.begin()] = std::move(entry);
}

Round RoundFile::read() const {
  constexpr size_t kLongestLine = size_t{256} << 20;
  Round round(prompts_.size());
  const fs::path& path = is_finished() ? path_ : unjudged_;
  if (!fs::exists(path)) return round;
  try {
    LineReader lines(path, kLongestLine);
    while (const auto line = lines.next())
      in_json_file(fmt::format("line {}", lines.line_number()), [&] { read_line(parse_json(*line), round); });
    if (std::ranges::any_of(round, [](const RoundEntry& entry) { return entry.answers.empty(); }))
      throw InputError("it lacks a prompt");
  } catch (const InputError& error) {
    if (is_finished())
      throw InputError(
          "{} is damaged ({}); restore it from a copy, or set output.overwrite=true to start the run again",
          path.string(), error.what());
  }
  return round;
}

void RoundFile::append(const Round& round, std::span<const size_t> prompts) const {
  File file(unjudged_, File::Mode::append);
  for (const size_t prompt : prompts) file.write(line_of(round, prompt));
  file.sync();
}

void RoundFile::save_unfinished(const Round& round) const {
  // The files quote the rows, so they are for their owner alone.
  if (std::error_code ignored; fs::create_directories(path_.parent_path()))
    fs::permissions(path_.parent_path(), fs::perms::owner_all, ignored);
  for (const fs::path& path : {path_, unjudged_}) remove_partials(path);
  write_file_atomically(unjudged_, lines_of(round));
}

bool RoundFile::reopen_if_tied() const {
  Round round = is_finished() ? read() : Round();
  if (round.empty() || !std::ranges::all_of(round, &RoundEntry::is_tied)) return false;
  for (RoundEntry& entry : round) entry.scores.clear();
  save_unfinished(round);
  fs::remove(path_);
  return true;
}

void RoundFile::finish(const Round& round) const {
  if (!is_finished()) write_file_atomically(path_, lines_of(round));
  fs::remove(unjudged_);
}

}  // namespace prefopt
