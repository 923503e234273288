#include "data/dataset/dataset.h"

#include <algorithm>
#include <cmath>

#include "base/console/progress.h"
#include "base/quantities.h"
#include "base/text/unicode.h"
#include "config/objectives.h"
#include "data/dataset/data_warnings.h"
#include "data/dataset/duplicates.h"
#include "data/dataset/privacy_units.h"
#include "data/dataset/sample_draw.h"
#include "data/dataset/split.h"
#include "data/encode/token_cache.h"
#include "data/readers/records.h"
#include "data/source_weights.h"

namespace prefopt {
namespace {

/// Keeps a seeded sample of the examples, in their order. With `is_trial`, not every row was read.
template <class Item>
void take_sample(const Source& source, Random random, bool is_trial, std::vector<Item>& examples,
                 Counts& counts) {
  if (source.rows > counts.rows && !is_trial)
    throw InputError("{}: `rows` is {}, but it has only {}; lower it", source.path, source.rows.value_or(0),
                     counts.rows);
  // The thumbs that one row gives are drawn together.
  uint64_t remaining = 0;
  for (int64_t last = 0; const Item& example : examples)
    remaining += std::exchange(last, example.row) != example.row ? 1 : 0;
  const int64_t share = std::llround(source.fraction.value_or(1) * static_cast<double>(remaining));
  const uint64_t wanted = source.rows.value_or(std::max<int64_t>(share, 1));
  if (wanted >= remaining) return;
  std::vector<int64_t> left_out;
  std::vector<Item> sample;
  SampleDraw draw{random, wanted, remaining};
  bool is_drawn = false;
  for (int64_t last = 0; Item& example : examples) {
    if (std::exchange(last, example.row) != example.row) {
      is_drawn = draw.takes_next();
      if (!is_drawn) left_out.push_back(example.row);
    }
    if (is_drawn) sample.push_back(std::move(example));
  }
  examples = std::move(sample);
  counts.drop(Drop::not_sampled, left_out);
}

void refuse_if_empty(const char* key, const std::string& name, const EncodingReport& report,
                     bool is_private) {
  const Counts& counts = report.counts;
  const auto refuse = [&](std::string_view cause) {
    const std::string message = fmt::format("{}: {} {}", key, name, cause);
    throw RowError(message, message);
  };
  if (counts.rows == 0) refuse("has no rows");
  // A few thumbs that share a prompt by chance do not make a set of thumbs one of pairs.
  const bool are_thumbs =
      !counts.has_kind([](const RowKind& kind) { return kind.feedback != Feedback::thumb; });
  if (are_thumbs && counts.count(Drop::no_rival) > counts.kept())
    refuse(
        fmt::format("has thumbs, and most of its prompts have only one answer, which cannot be ranked; set "
                    "objective.algo={}",
                    is_private ? "apo_zero_unpaired" : "kto"));
  if (counts.kept() > 0) return;
  const std::string empty = fmt::format("{}: nothing is left to use of {}", key, name);
  throw RowError(!report.unjudged.empty() &&
                         counts.count(Drop::no_feedback) + counts.count(Drop::filtered) == counts.rows
                     ? report.unjudged
                     : fmt::format("{}: {}; {}", empty, counts.describe(), advise_on_drops(counts)),
                 empty + ": `prefopt inspect` tells why; check the rows and data.max_length");
}

/// Runs `read`, so that neither the log nor an error reveals anything about the rows of `source`.
EncodedSource read_in_private(const SourceFiles& source, const std::function<EncodedSource()>& read) {
  const WithheldLog withheld(true);
  try {
    return read();
  } catch (const RowError& error) {
    throw InputError("{}", error.redacted);
  } catch (const InputError&) {
    for (const DataFile& file : source.files) {
      if (!is_pipe(file.path()))
        static_cast<void>(File(file.path(), File::Mode::read).size());  // throws if it is missing
    }
    throw InputError("{} cannot be read as rows; {}", source.description, kAskInspect);
  }
}

EncodingSettings settings_for(const Config& config, const Source& source, const Encoder& encoder,
                              int64_t context, bool trains) {
  const Algorithm& algorithm = find_algorithm(config.objective.algo);
  EncodingSettings settings =
      EncodingSettings::of(config.data, algorithm.needs, encoder.tokenizer(), context);
  settings.row.columns = WantedColumns(config.data, source);
  if (source.winner) settings.row.winner = *source.winner;
  settings.is_private = trains && config.privacy.is_enabled();

  settings.encoding.has_reward_head = algorithm.has_reward_head;
  settings.encoding.pad = encoder.pad;
  if (config.privacy.is_enabled()) settings.row.columns.unit = config.privacy.unit_column.value_or("");
  return settings;
}

/// Whether a side of the data is read as prompts, whose answers the policy samples.
bool has_only_prompts(const Config& config, bool trains) {
  return trains ? config.is_online() : samples_each_step(config.objective);
}

/// The kinds of unused column that stop a run. A judge gets all columns, so online only the prompt's count.
std::set<Hint> hints_that_matter(const Config& config, bool trains) {
  std::set<Hint> hints{Hint::prompt, Hint::unprinted};
  if (trains) hints.insert(Hint::split);
  if (has_only_prompts(config, trains)) return hints;
  hints.insert({Hint::label, Hint::weight, Hint::answer});
  if (trains && config.privacy.is_enabled() && !config.privacy.unit_column) hints.insert(Hint::person);
  return hints;
}

/// Names each source by its file name, without the format's extensions, and by any subset and split. Equal
/// names are told apart by their folder's name, or else by their number.
std::vector<std::string> short_names(std::span<const Source> sources) {
  const auto name_of = [](const Source& source, bool with_folder) {
    const fs::path path = (fs::path(source.path) / "").parent_path();
    fs::path file = path.filename();
    if (file.extension() == ".gz") file = file.stem();
    std::string name = (format_by_name(file.string()) ? file.stem() : file).string();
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

/// Loads an online source into `prompts`. The result has its report and digest, but no examples.
EncodedSource take_prompts(EncodedPrompts loaded, std::vector<OnlinePrompt>& prompts) {
  prompts = std::move(loaded.prompts);
  // A round's SFT takes the best of its own samples, so the source's scores need no scale.
  loaded.report.counts.findings.score_range.clear();
  return {{{}, {}, {}, loaded.token_digest}, std::move(loaded.report)};
}

EncodedSource load_examples(const Config& config, const SourceFiles& files, const EncodingSettings& settings,
                            const Encoder& encoder, int threads) {
  if (!config.is_online()) return load_tokens(files, settings, encoder, threads);
  try {
    return load_tokens(files, settings, encoder, threads);
  } catch (const InputError& error) {
    throw InputError("{} (data.eval needs judged answers; `prefopt compare` takes held-out prompts alone)",
                     error.what());
  }
}

/// Moves a source's examples or prompts to the end of `all`, and numbers their rows after `earlier_rows`.
template <class Item>
void append_rows(std::vector<Item>& all, std::vector<Item> items, int64_t earlier_rows, double weight) {
  for (Item& item : items) {
    item.row += earlier_rows;
    item.source_weight = weight;
  }
  if (all.empty()) {
    all = std::move(items);
  } else {
    std::ranges::move(items, std::back_inserter(all));
  }
}

void refuse_private_held_out_rows(const Config& config, const Source& source, const EncodingReport& report,
                                  std::span<const Example> examples, const Dataset& data,
                                  PrivacyUnits& units) {
  if (config.privacy.is_enabled()) units.refuse_private_units(source.path, report);
  if (data.hides_data) refuse_private_rows(source.path, examples, data.train);
}

/// Makes the checks that need all of a split's sources, and finds its duplicates.
void review_split(const Config& config, bool trains, Dataset& data, SplitReport& report) {
  const WithheldLog withheld(data.hides_data);
  const bool has_prompts = has_only_prompts(config, trains);
  if (has_prompts) report.counts.findings.ignored.clear();  // A judge gets every column.
  if (trains) refuse_unused_roles(config.data, config.objective, report.counts);
  if (has_prompts) {
    find_duplicates(trains ? data.prompts : data.eval_prompts, config.data.deduplicate, report);
  } else {
    find_duplicates(trains ? data.train : data.eval, config.data.deduplicate, report);
  }
  if (!report.parts.empty() && report.counts.kept() == 0)
    throw InputError(
        "{}: nothing is left, since every row contradicts another; check the labels, or set "
        "data.deduplicate=false",
        trains ? "data.train" : "data.eval");
}

SplitReport read_split(const Config& config, Purpose purpose, const Encoder& encoder, int threads,
                       const LoadOptions& options, Dataset& data, PrivacyUnits& units) {
  const DataConfig& stated = config.data;
  const bool trains = purpose == Purpose::train;
  const auto [key, sources, examples, all_prompts] =
      trains ? std::tuple("data.train", std::span(stated.train), &data.train, &data.prompts)
             : std::tuple("data.eval", std::span(stated.eval), &data.eval, &data.eval_prompts);
  const std::vector<std::string> names = short_names(sources);
  const bool reads_prompts = has_only_prompts(config, trains);
  SplitReport split_report;
  for (const Source& source : sources) {
    EncodingSettings settings = settings_for(config, source, encoder, data.max_length, trains);
    settings.row.refuses_media = options.refuses_media;
    settings.archive = trains ? options.archive : nullptr;
    if (settings.archive != nullptr) settings.archive->begin_source(split_report.counts.rows);
    if (settings.max_rows) *settings.max_rows -= split_report.counts.rows;
    if (settings.max_rows == 0) break;
    const SourceFiles files =
        at_place(key, [&] { return find_files(source, purpose, HubSettings::from_environment()); });
    if (data.hides_data) units.require_once(files, key);

    std::vector<OnlinePrompt> prompts;
    const auto read = [&] {
      EncodedSource loaded = reads_prompts
                                 ? take_prompts(load_prompts(files, settings, config.online.max_tokens,
                                                             options.prepare_prompt, encoder),
                                                prompts)
                                 : load_examples(config, files, settings, encoder, threads);
      refuse_unapplied_feedback(source.path, settings, loaded.report.counts,
                                hints_that_matter(config, trains));
      warn_of_rows(source.path, settings, loaded.report);

      // `max_rows` may leave only a later source's first rows, too few to call that source empty.
      if (!stated.max_rows || split_report.counts.kept() == 0)
        refuse_if_empty(key, source.path, loaded.report, settings.is_private);
      return loaded;
    };
    auto [tokens, report, from_cache] = while_reading(
        source.path, [&] { return trains && data.hides_data ? read_in_private(files, read) : read(); });
    if (settings.is_private) units.add(report, tokens.examples, !settings.row.columns.unit.empty());
    if (!trains && !options.shows_private_rows)
      refuse_private_held_out_rows(config, source, report, tokens.examples, data, units);
    const auto keep = [&, &counts = report.counts](auto& all, auto& items) {
      take_sample(source, Random(config.training.seed, Random::kSample), stated.max_rows.has_value(), items,
                  counts);
      append_rows(all, std::move(items), split_report.counts.rows, source.weight.value_or(1));
    };
    reads_prompts ? keep(*all_prompts, prompts) : keep(*examples, tokens.examples);
    data.mappings.push_back(tokens.mapping);
    split_report.parts.push_back({files.description, report.counts.rows, report.counts.kept(), from_cache,
                                  tokens.token_digest, names[split_report.parts.size()]});
    split_report.counts.append(report.counts);
  }
  review_split(config, trains, data, split_report);
  return split_report;
}

}  // namespace

void SplitReport::drop(Drop cause, std::span<const int64_t> rows) {
  counts.drop(cause, rows);
  for (int64_t last = 0; Part& part : parts) {
    const auto count = std::ranges::upper_bound(rows, last += part.rows) - rows.begin();
    part.kept -= count;
    rows = rows.subspan(count);
  }
}

std::string SplitReport::describe(bool list_rows) const {
  std::string text = counts.describe(list_rows) + counts.describe_ignored();
  for (const auto& [source, rows, kept, from_cache, digest, name] : parts) {
    text += fmt::format("\n  {}from {}{}", parts.size() > 1 ? fmt::format("{} of {} ", kept, rows) : "",
                        source, from_cache ? ", cached" : "");
  }
  return text;
}

Json SplitReport::summary() const {
  Json json = counts.summary();
  for (const auto& [source, rows, kept, from_cache, digest, name] : parts)
    json["sources"].push_back({{"source", source}, {"rows", rows}, {"kept", kept}, {"cached", from_cache}});
  return json;
}

int64_t Dataset::decided_length(const DataConfig& stated) const {
  if (stated.max_length != DataConfig::kAutoLength || units > 0) return max_length;
  int64_t longest = 2;
  for (const auto* side : {&prompts, &eval_prompts}) {
    for (const OnlinePrompt& prompt : *side)
      longest = std::max(longest, std::ssize(prompt.tokens) + prompt.max_tokens);
  }
  for (const auto* examples : {&train, &eval}) {
    for (const Example& example : *examples) longest = std::max(longest, example.longest_text());
  }
  return longest;
}

int64_t Dataset::rows_in_epoch() const {
  return epoch_size(prompts.empty() ? weighted_parts<Example>(train) : weighted_parts<OnlinePrompt>(prompts));
}

Conversations Dataset::trained_conversations() const {
  std::vector<uint64_t> keys;
  for (const OnlinePrompt& prompt : prompts) keys.push_back(prompt.conversation_key);
  // An online run's examples are only the current round's samples.
  if (prompts.empty()) {
    for (const Example& example : train) keys.push_back(example.conversation_key);
  }
  return Conversations(std::move(keys));
}

void Dataset::leave_out(const Conversations& trained, std::string_view advice) {
  const std::vector<Example> found = trained.take_from(eval);
  const std::vector<OnlinePrompt> found_prompts = trained.take_from(eval_prompts);
  if (found.empty() && found_prompts.empty()) return;
  if (held_out_rows() == 0)
    throw InputError("{}: every row is of a conversation that is trained on, so none is held out; {}",
                     eval_report ? "data.eval" : "data.eval_fraction", advice);
  std::vector<int64_t> rows;
  for (const OnlinePrompt& prompt : found_prompts) rows.push_back(prompt.row);
  leaked_prompts += std::ssize(found_prompts);
  for (const Example& example : found) {
    if (rows.empty() || rows.back() != example.row) rows.push_back(example.row);
  }
  notice(fmt::format("the evaluation leaves out {} whose conversation is trained on ({})",
                     counted(std::ssize(rows), "row"), list_first_rows(rows)));
  leaked.insert(leaked.end(), found.begin(), found.end());
  std::ranges::stable_sort(leaked, {}, &Example::row);
}

std::string Dataset::describe(bool list_rows) const {
  std::string text = hides_data ? fmt::format("train: {}; `prefopt inspect` shows what is dropped or cut",
                                              counted(units, "private unit"))
                                : "train: " + train_report.describe(list_rows);
  if (eval_report) return text + "\neval: " + eval_report->describe(list_rows);
  return held_out_rows() == 0 ? text
                              : fmt::format("{}\neval: {} of those rows, held out by {}", text,
                                            held_out_rows(), printable(split_by));
}

Json Dataset::summary() const {
  return {{"train_examples", training_rows()},
          {"eval_examples", held_out_rows()},
          {"eval_left_out", std::ssize(leaked) + leaked_prompts},
          {"seconds", seconds},
          {"train", train_report.summary()},
          {"eval", eval_report ? eval_report->summary() : Json()}};
}

Dataset load_dataset(const Config& config, const Encoder& encoder, int64_t context, int threads,
                     const LoadOptions& options) {
  const Stopwatch stopwatch;
  Dataset data;
  data.hides_data = config.privacy.hides_data() && !options.shows_private_rows;
  data.split_by = config.data.split_by.value_or(data.split_by);
  data.max_length = config.data.max_length == DataConfig::kAutoLength ? context : config.data.max_length;
  if (config.is_online())
    data.answers_per_prompt =
        find_algorithm(config.objective.algo).needs == Needs::ranking && has_rounds(config)
            ? config.online.samples
            : 1;
  PrivacyUnits units;
  // Reading time depends on the private rows, so no progress is shown beyond this notice.
  if (data.hides_data) notice("reading the private rows");
  data.train_report = read_split(config, Purpose::train, encoder, threads, options, data, units);
  data.units = units.count();
  if (!config.data.eval.empty()) {
    data.eval_report = read_split(config, Purpose::eval, encoder, threads, options, data, units);
    // Which rows are evaluated is public, so it must not depend on private ones.
    if (!data.hides_data)
      data.leave_out(data.trained_conversations(),
                     "name other rows, or set data.eval=null and data.eval_fraction=0.1");
  } else if (config.data.eval_fraction > 0 && config.is_online()) {
    data.eval_prompts = hold_out_by_prompt(data.prompts, config.data.eval_fraction, config.training.seed);
  } else if (config.data.eval_fraction > 0) {
    data.eval = hold_out_by_prompt(data.train, config.data.eval_fraction, config.training.seed);
    if (data.train_report.counts.has(Notation::whole_texts) && !config.data.split_by) {
      warn(
          "these rows have no prompt column, so one prompt with answers that start differently may fall on "
          "both sides of data.eval_fraction");
    }
  }
  // Two users may have asked the same.
  if (config.data.split_by) data.leave_out(data.trained_conversations(), "raise it, or remove data.split_by");
  if (config.model.chat_template && !(config.data.train.empty() && config.data.eval.empty()) &&
      !data.train_report.has_conversations() &&
      !data.eval_report.value_or(SplitReport()).has_conversations()) {
    throw InputError(
        "model.chat_template has no effect, since no row is a conversation; remove it, or set data.as_chat");
  }
  if (find_algorithm(config.objective.algo).needs == Needs::thumbs && !data.hides_data && !config.is_online())
    warn_of_imbalance(config.objective, data.train);
  data.seconds = stopwatch.seconds();
  return data;
}

}  // namespace prefopt
