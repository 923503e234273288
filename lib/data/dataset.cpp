#include "data/dataset.h"

#include <algorithm>
#include <cmath>

#include "base/progress.h"
#include "base/quantities.h"
#include "base/random.h"
#include "base/unicode.h"
#include "config/objectives.h"
#include "data/data_warnings.h"
#include "data/privacy_units.h"
#include "data/records.h"
#include "data/split.h"
#include "data/token_cache.h"

namespace prefopt {
namespace {

/// Keeps a seeded sample of the examples, in their order. With `is_trial`, not every row was read.
void take_sample(const Source& source, Random random, bool is_trial, std::vector<Example>& examples,
                 Counts& counts) {
  if (source.rows > counts.rows && !is_trial)
    throw InputError("{}: `rows` is {}, but it has only {}; lower it", source.path, source.rows.value_or(0),
                     counts.rows);
  // The thumbs that one row gives are drawn together.
  uint64_t remaining = 0;
  for (int64_t last = 0; const Example& example : examples)
    remaining += std::exchange(last, example.row) != example.row ? 1 : 0;
  const int64_t share = std::llround(source.fraction.value_or(1) * static_cast<double>(remaining));
  uint64_t wanted = source.rows.value_or(std::max<int64_t>(share, 1));
  if (wanted >= remaining) return;
  std::vector<int64_t>& left_out = counts.dropped[Drop::not_sampled];
  std::vector<Example> sample;
  bool is_drawn = false;
  for (int64_t last = 0; Example& example : examples) {
    if (std::exchange(last, example.row) != example.row) {
      is_drawn = random.below(remaining--) < wanted;
      if (is_drawn) --wanted;
      if (!is_drawn) left_out.push_back(example.row);
    }
    if (is_drawn) sample.push_back(std::move(example));
  }
  examples = std::move(sample);
  for (auto& entry : counts.noted)
    std::erase_if(entry.second, [&](int64_t row) { return std::ranges::binary_search(left_out, row); });
}

void refuse_if_empty(const char* key, const std::string& name, const TokenisingReport& report,
                     bool hides_rows) {
  const Counts& counts = report.counts;
  if (counts.rows == 0) throw InputError("{}: {} has no rows", key, name);
  // A few thumbs that share a prompt by chance do not make a set of thumbs one of pairs.
  const bool are_thumbs =
      std::ranges::all_of(counts.shapes, [](const auto& entry) { return entry.first.starts_with("thumbs"); });
  if (are_thumbs && counts.dropped.contains(Drop::no_rival) &&
      std::ssize(counts.dropped.at(Drop::no_rival)) > counts.kept())
    throw InputError(
        "{}: {} has thumbs, and most of its prompts have only one answer, which cannot be ranked; set "
        "objective.algo={}",
        key, name, hides_rows ? "apo_zero_unpaired" : "kto");
  if (counts.kept() > 0) return;
  if (!report.unjudged.empty() && counts.dropped.size() == 1) throw InputError("{}", report.unjudged);
  throw InputError("{}: nothing is left to use of {}: {}; {}", key, name,
                   hides_rows ? "`prefopt inspect` tells why" : counts.describe(),
                   hides_rows ? "check the rows and data.max_length" : advise_on_drops(counts));
}

/// Refuses a held-out source that has private rows. A resumed run cannot change its config, so there this
/// warns and returns false, and the run goes on without the source.
bool keeps_privacy(const PrivacyConfig& privacy, const Source& source, const TokenisingReport& report,
                   std::span<const Example> examples, const Dataset& data, const PrivacyUnits& units) {
  if (!privacy.is_enabled() || privacy.is_inspecting || (privacy.is_resumed && !data.hides_train))
    return true;
  try {
    units.refuse_own_units(source.path, report);
    if (data.hides_train) refuse_private_rows(source.path, examples, data.train);
    return true;
  } catch (const InputError&) {
    if (!privacy.is_resumed) throw;
    warn(fmt::format(
        "{} has private rows, so it is not evaluated any more, and ε does not cover the evaluations so far",
        source.path));
    return false;
  }
}

Tokenising settings_for(const Config& config, const Source& source, const Encoder& encoder, int64_t context,
                        bool trains) {
  const Algorithm& algorithm = find_algorithm(config.objective.algo);
  Tokenising settings = Tokenising::of(config.data, algorithm.needs, encoder.tokenizer(), context);
  if (source.columns) settings.row.columns = *source.columns;
  if (source.winner) settings.row.winner = *source.winner;
  settings.is_private = trains && config.privacy.is_enabled();
  settings.hides_rows = trains && config.privacy.hides_data();
  settings.encoding.for_reward_model = algorithm.trains_reward_model;
  settings.encoding.pad = encoder.pad;
  if (config.privacy.is_enabled()) settings.row.columns.unit = config.privacy.unit_column.value_or("");
  return settings;
}

/// The kinds of unused column that stop a run. A judge gets all columns, so beside one only the prompt's
/// matter.
std::set<Hint> hints_that_matter(const Config& config, bool trains) {
  if (trains && config.is_online()) return {Hint::prompt, Hint::unprinted};
  std::set<Hint> hints{Hint::label, Hint::weight, Hint::prompt, Hint::answer, Hint::unprinted};
  if (trains && config.privacy.is_enabled() && !config.privacy.unit_column) hints.insert(Hint::person);
  return hints;
}

/// A source's file name without its extensions of format, with any subset and split. Sources that would have
/// the same name also get their folder's, and then their number.
std::vector<std::string> short_names(std::span<const Source> sources) {
  const auto name_of = [](const Source& source, bool with_folder) {
    const fs::path path = (fs::path(source.path) / "").parent_path();
    fs::path file = path.filename();
    if (file.extension() == ".gz") file = file.stem();
    std::string name = (format_by_name(file.string()).empty() ? file : file.stem()).string();
    if (with_folder && path.has_parent_path()) name.insert(0, path.parent_path().filename().string() + "-");
    for (const auto& part : {source.subset, source.split})
      name += part ? "-" + replace_all(*part, "/", "-") : "";
    return name;
  };
  std::multiset<std::string> plain, placed;
  for (const Source& source : sources) {
    plain.insert(name_of(source, false));
    placed.insert(name_of(source, true));
  }
  std::vector<std::string> names;
  for (const Source& source : sources) {
    const std::string name = name_of(source, false);
    names.push_back(plain.count(name) == 1 ? name
                    : placed.count(name_of(source, true)) == 1
                        ? name_of(source, true)
                        : fmt::format("{}-{}", name, names.size() + 1));
  }
  return names;
}

/// A source's examples, or with `online.judge` the stand-ins for its prompts.
TokenisedSource read_source(const Config& config, bool trains, const SourceFiles& files,
                            const Tokenising& settings, const Encoder& encoder, int threads,
                            std::vector<OnlinePrompt>& prompts) {
  if (trains && config.is_online()) return load_prompts(files, settings, config.online, encoder, prompts);
  try {
    return load_tokens(files, settings, encoder, threads);
  } catch (const InputError& error) {
    if (!config.is_online()) throw;
    throw InputError("{} (data.eval needs judged answers; `prefopt compare` takes held-out prompts alone)",
                     error.what());
  }
}

/// Moves the prompts whose stand-ins were kept into `data`, and numbers their rows after `earlier_rows`.
void keep_prompts(std::vector<OnlinePrompt> prompts, std::span<const Example> kept, int64_t earlier_rows,
                  Dataset& data) {
  for (OnlinePrompt& prompt : prompts) {
    if (!std::ranges::binary_search(kept, prompt.row, {}, &Example::row)) continue;
    prompt.row += earlier_rows;
    data.prompts.push_back(std::move(prompt));
  }
}

Reading read_side(const Config& config, Purpose purpose, const Encoder& encoder, int threads, Dataset& data,
                  PrivacyUnits& units) {
  const DataConfig& stated = config.data;
  const bool trains = purpose == Purpose::train;
  const char* key = trains ? "data.train" : "data.eval";
  const std::vector<Source>& sources = trains ? stated.train : stated.eval;
  const std::vector<std::string> names = short_names(sources);
  Reading reading;
  for (const Source& source : sources) {
    Tokenising settings = settings_for(config, source, encoder, data.max_length, trains);
    if (settings.max_rows) *settings.max_rows -= reading.counts.rows;
    if (settings.max_rows == 0) break;
    const SourceFiles files =
        at_place(key, [&] { return find_files(source, purpose, HubSettings::from_environment()); });
    if (data.hides_train) units.require_once(files, key);
    std::vector<OnlinePrompt> prompts;
    auto [tokens, report, from_cache] = while_reading(
        source.path, [&] { return read_source(config, trains, files, settings, encoder, threads, prompts); });
    // A round's SFT takes the best of its own samples, so only a source's scores need a scale.
    if (trains && config.is_online()) report.counts.remarks.score_range.clear();
    refuse_unapplied_feedback(source.path, settings, report.counts, hints_that_matter(config, trains));
    if (!settings.hides_rows) warn_of_rows(source.path, settings, report);
    // `max_rows` may leave only a later source's first rows, too few to call that source empty.
    if (!stated.max_rows || reading.counts.kept() == 0)
      refuse_if_empty(key, source.path, report, settings.hides_rows);
    if (settings.is_private) units.add(report, tokens.examples, !settings.row.columns.unit.empty());
    if (!trains && !keeps_privacy(config.privacy, source, report, tokens.examples, data, units))
      tokens.examples.clear();
    take_sample(source, Random(config.training.seed, Random::kSample), stated.max_rows.has_value(),
                tokens.examples, report.counts);

    keep_prompts(std::move(prompts), tokens.examples, reading.counts.rows, data);
    for (Example& example : tokens.examples) example.row += reading.counts.rows;
    std::vector<Example>& examples = trains ? data.train : data.eval;
    if (examples.empty()) {
      examples = std::move(tokens.examples);
    } else {
      std::ranges::move(tokens.examples, std::back_inserter(examples));
    }
    data.mappings.push_back(tokens.mapping);
    reading.parts.push_back({files.description, report.counts.rows, report.counts.kept(), from_cache,
                             tokens.token_digest, names[reading.parts.size()]});
    reading.counts.append(report.counts);
  }
  if (trains) refuse_idle_columns(config, reading.counts);
  return reading;
}

/// Adds what an example has besides its tokens, unless it is a plain pair or a plain answer.
void add_marks(Digest& digest, const Example& example) {
  const bool is_pair = example.answers.size() == 2 && !example.facts.is_list;
  if (example.facts.weight != 1 || example.facts.margin != 0)
    digest.add_field(fmt::format("{} {}", example.facts.weight, example.facts.margin));
  for (const Answer& answer : example.answers) {
    if (!answer.weights.empty() || answer.continues)
      digest.add_field(fmt::format("{}{}", answer.continues, bytes_in(answer.weights)));
    if (!is_pair && answer.label != 1) digest.add_field(fmt::format("{}", answer.label));
  }
}

}  // namespace

bool Reading::has_conversations() const {
  return std::ranges::any_of(counts.shapes, [](const auto& entry) { return is_conversation(entry.first); });
}

std::string Reading::describe(bool list_rows) const {
  std::string text = counts.describe(list_rows) + counts.describe_ignored();
  for (const auto& [source, rows, kept, from_cache, digest, name] : parts) {
    text += fmt::format("\n  {}from {}{}", parts.size() > 1 ? fmt::format("{} of {} ", kept, rows) : "",
                        source, from_cache ? ", cached" : "");
  }
  return text;
}

Json Reading::summary() const {
  Json json = counts.summary();
  for (const auto& [source, rows, kept, from_cache, digest, name] : parts)
    json["sources"].push_back({{"source", source}, {"rows", rows}, {"kept", kept}, {"cached", from_cache}});
  return json;
}

int64_t Dataset::decided_length(const DataConfig& stated) const {
  if (stated.max_length != DataConfig::kAutoLength || units > 0) return max_length;
  int64_t longest = 2;
  for (const auto* examples : {&train, &eval}) {
    for (const Example& example : *examples) longest = std::max(longest, example.longest_text());
  }
  return longest;
}

void Dataset::leave_out(const Conversations& trained) {
  const std::vector<Example> found = trained.take_from(eval);
  if (found.empty()) return;
  if (eval.empty())
    throw InputError(
        "data.eval: every row is of a conversation that is trained on, so none is held out; name other rows, "
        "or set data.eval=null and data.eval_fraction=0.1");
  std::vector<int64_t> rows;
  for (const Example& example : found) {
    if (rows.empty() || rows.back() != example.row) rows.push_back(example.row);
  }
  notice(fmt::format("the evaluation leaves out {} whose conversation is trained on ({})",
                     counted(std::ssize(rows), "row"), list_first_rows(rows)));
  leaked.insert(leaked.end(), found.begin(), found.end());
}

std::string Dataset::describe(bool list_rows) const {
  std::string text = hides_train ? fmt::format("train: {}; `prefopt inspect` shows what is dropped or cut",
                                               counted(units, "private unit"))
                                 : "train: " + train_reading.describe(list_rows);
  if (eval_reading) return text + "\neval: " + eval_reading->describe(list_rows);
  return eval.empty() ? text
                      : fmt::format("{}\neval: {} of those rows, held out by prompt", text, eval.size());
}

Json Dataset::summary() const {
  return {{"train_examples", train.size()},   {"eval_examples", eval.size()},
          {"eval_left_out", leaked.size()},   {"seconds", seconds},
          {"train", train_reading.summary()}, {"eval", eval_reading ? eval_reading->summary() : Json()}};
}

std::string Dataset::digest() const {
  Digest digest;
  for (const Reading::Part& part : train_reading.parts) digest.add_field(part.token_digest);
  for (size_t index = 0; eval_reading && index < eval_reading->parts.size(); ++index)
    digest.add_field(eval_reading->parts[index].token_digest);
  std::vector<Example> all_held_out;
  std::ranges::merge(eval, leaked, std::back_inserter(all_held_out), {}, &Example::row, &Example::row);
  for (const auto* examples : {&train, &std::as_const(all_held_out)}) {
    digest.add_field(std::to_string(examples->size()));
    for (const Example& example : *examples) {
      digest.add_field(fmt::format("{} {} {} {}", example.row, example.prompt.size(),
                                   example.answers[0].size(), example.answer_tokens()));
      for (size_t index = 2; index < example.answers.size(); ++index)
        digest.add_field(std::to_string(example.answers[index].size()));
      if (units > 0) digest.add_field(std::to_string(example.unit));
      add_marks(digest, example);
    }
  }
  return digest.hex();
}

Dataset load_dataset(const Config& config, const Encoder& encoder, int64_t context, int threads) {
  const Stopwatch stopwatch;
  Dataset data;
  data.hides_train = config.privacy.hides_data();
  data.max_length = config.data.max_length == DataConfig::kAutoLength ? context : config.data.max_length;
  PrivacyUnits units;
  // Reading time depends on the private rows, so no progress is shown beyond this notice.
  if (data.hides_train) notice("reading the private rows");
  data.train_reading = read_side(config, Purpose::train, encoder, threads, data, units);
  data.units = units.count();
  if (!config.data.eval.empty()) {
    data.eval_reading = read_side(config, Purpose::eval, encoder, threads, data, units);
    // Which rows are evaluated is public, so it must not depend on private ones.
    if (!data.hides_train) data.leave_out(Conversations(data.train));
  } else if (config.data.eval_fraction > 0) {
    data.eval = hold_out_by_prompt(data.train, config.data.eval_fraction, config.training.seed);
    if (data.train_reading.counts.has_form("whole texts")) {
      warn(
          "these rows have no prompt column, so one prompt with answers that start differently may fall on "
          "both sides of data.eval_fraction");
    }
  }
  if (config.model.chat_template && !data.train_reading.has_conversations() &&
      !data.eval_reading.value_or(Reading()).has_conversations()) {
    throw InputError(
        "model.chat_template has no effect, since no row is a conversation; remove it, or set data.as_chat");
  }
  if (find_algorithm(config.objective.algo).needs == Needs::thumbs && !data.hides_train &&
      !config.is_online())
    warn_of_imbalance(config.objective, data.train);
  data.seconds = stopwatch.seconds();
  return data;
}

}  // namespace prefopt
