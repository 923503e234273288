#include "data/dataset/prompts.h"

#include "base/arithmetic.h"
#include "base/os/text_file.h"
#include "base/text/unicode.h"
#include "data/dataset/data_warnings.h"
#include "data/dataset/sample_draw.h"
#include "data/readers/records.h"
#include "data/rows/filter.h"
#include "data/rows/messages.h"
#include "data/rows/prompt_boundary.h"
#include "data/sources/source_files.h"

namespace prefopt {
namespace {

constexpr size_t kMostPrompts = 100'000;

void add_system(Row& row, const std::optional<std::string>& system) {
  if (!system) return;
  if (row.form != Row::Form::messages)
    throw InputError("a system message needs a conversation; remove --system");
  if (!has_role(row.prompt[0], "system"))
    row.prompt.insert(row.prompt.begin(), make_message("system", *system));
}

PromptRow checked_for_decoding(PromptRow prompt, const RowOptions& options) {
  const bool as_chat = options.as_chat;
  const std::string cause =
      find_unused_columns(prompt.row.findings, options, {Hint::prompt}, {"--columns ", "--ignore-columns "});
  if (!cause.empty()) throw InputError("{}", cause);
  if (prompt.row.form == Row::Form::messages && !as_chat)
    throw InputError("this is a conversation, which needs the chat template; remove --raw");
  return prompt;
}

/// Adds the names that a run gave its columns, as far as the row has those columns and the user names no
/// others.
RowOptions with_names_of_run(RowOptions options, const Json& object, const DataConfig& trained) {
  if (!object.is_object()) return options;
  const RowCells cells(object, false);
  const auto add = [&](const Columns& columns) {
    for (const auto& [role, names] : columns.names) {
      if (std::ranges::any_of(names, [&](const std::string& name) { return cells.find(name).has_value(); }))
        options.columns.names.emplace(role, names);
    }
    options.columns.no_prompt |= columns.no_prompt && options.columns.names.contains(Role::rejected);
  };
  if (options.columns.names.empty()) {
    for (const auto* sources : {&trained.train, &trained.eval}) {
      for (const Source& source : *sources) add(source.columns.value_or(trained.columns));
    }
  }
  std::ranges::copy(trained.ignore_columns, std::back_inserter(options.ignored));
  return options;
}

/// Collects the prompts of a source's files.
struct PromptReader {
  void add(const std::string& place, const std::function<PromptRow()>& parse) {
    if (prompts.size() == kMostPrompts)
      throw InputError("{} has more than the limit of {} prompts; split it", source.path, kMostPrompts);
    try {
      add_system(prompts.emplace_back(parse()).row, system);
    } catch (const InputError& error) {
      // These commands take no config keys.
      throw InputError(
          "{}: {}", place,
          replace_all(replace_all(error.what(), "data.columns=", "--columns "), "data.columns", "--columns"));
    }
  }

  void read_lines(LineReader& lines, const std::string& name) {
    if (!options.columns.where.empty())
      throw InputError("{} is plain text, which has no columns for `where`; remove it", name);
    while (const auto line = lines.next()) {
      if (trim(*line).empty()) continue;
      if (lines.take_invalid() || line->find('\0') != std::string::npos)
        throw InputError("{}:{}: {}", name, lines.line_number(), kInvalidText);
      add(fmt::format("{}:{}", name, lines.line_number()),
          [&] { return PromptRow{make_prompt(*line, form)}; });
    }
  }

  void read_records(RecordReader& records, const std::string& name) {
    while (const auto record = records.next()) {
      const std::string place = name + record->place;
      const Json object = at_place(place, record->parse);
      ++counts.rows;
      if (!at_place(place, [&] { return filter_row(object, options.columns, counts.findings); })) {
        counts.dropped[Drop::filtered].push_back(counts.rows);
        continue;
      }
      add(place, [&] {
        const RowOptions own = with_names_of_run(options, object, trained);
        return checked_for_decoding(parse_prompt_record(*record, name, own, records.has_text_cells()), own);
      });
    }
  }

  void read(const DataFile& file) {
    // A pipe can be opened only once, and its name tells nothing.
    const fs::path path = file.path();
    auto opened = format_by_name(file.name) ? nullptr : std::make_unique<LineReader>(path, kMaxRowBytes);
    if (opened && !is_pipe(path) &&
        (opened->first_bytes().starts_with("PK\x03\x04") || opened->first_bytes().starts_with("PAR1")))
      opened.reset();
    // The run's names help to tell a table's header from the titles above it.
    WantedColumns wanted = options.columns;
    wanted.names.insert(trained.columns.names.begin(), trained.columns.names.end());
    if (opened && !starts_as_json(*opened)) {
      read_lines(*opened, file.name);
    } else {
      read_records(*(opened ? open_text_records(std::move(opened), file.name, wanted)
                            : open_records(path, file.name, wanted)),
                   file.name);
    }
  }

  const Source& source;
  PromptForm form;
  const std::optional<std::string>& system;
  const DataConfig& trained;
  RowOptions options;
  Counts counts{};
  std::vector<PromptRow> prompts{};
};

}  // namespace

PromptRow parse_prompt_record(const Record& record, const std::string& name, const RowOptions& options,
                              bool text_cells) {
  PromptRow prompt = PromptRow::parse(record.parse(), options, text_cells);
  prompt.place = name + record.place;
  if (Json typed = record.json ? parse_json(*record.json) : Json(); typed.is_object())
    prompt.columns = std::move(typed);
  return prompt;
}

bool opens_reasoning(TokenSpan prompt, const Tokenizer& tokenizer) {
  constexpr size_t kLastTokens = 12;
  return trim_end(tokenizer.decode(prompt.last(std::min(prompt.size(), kLastTokens))))
      .ends_with(kStartOfReasoning);
}

Row make_prompt(const std::string& text, PromptForm form, const std::optional<std::string>& system) {
  if (!is_utf8(text) || !is_utf8(system.value_or("")))
    throw InputError("the prompt is not valid UTF-8; save or type it as that");
  Row row;
  row.prompt =
      form == PromptForm::transcript ? fmt::format("{} {}{}", kHumanTurn, text, kAssistantTurn) : text;
  if (form == PromptForm::chat) {
    row.form = Row::Form::messages;
    row.prompt = Json::array({make_message("user", text)});
  }
  add_system(row, system);
  return row;
}

PromptForm prompt_form(const DataConfig& stated, const Dataset& data, const Tokenizer& tokenizer) {
  if (stated.as_chat == true) return PromptForm::chat;
  const PromptForm usual = tokenizer.has_chat_template() ? PromptForm::chat : PromptForm::text;
  std::map<PromptForm, int64_t, std::greater<>> rows{{usual, 0}};  // A tie goes to the chat.
  for (const auto& [kind, count] : data.public_counts().kinds) {
    const PromptForm plain = kind.is(Notation::transcripts) ? PromptForm::transcript : PromptForm::text;
    rows[kind.is(Notation::token_ids) ? usual : kind.is_conversation() ? PromptForm::chat : plain] += count;
  }
  return std::ranges::max_element(rows, {}, [](const auto& entry) { return entry.second; })->first;
}

Row in_form(const PromptRow& prompt, PromptForm form) {
  const Row& row = prompt.row;
  if (form == PromptForm::chat || row.form != Row::Form::messages) return row;
  if (form == PromptForm::text)
    return prompt.as_written().is_string() ? make_prompt(prompt.as_written(), form) : row;
  std::string text;
  for (const Json& message : row.prompt) {
    const std::string_view speaker = has_role(message, "user")        ? kHumanTurn
                                     : has_role(message, "assistant") ? kAssistantTurn
                                                                      : "";
    text += fmt::format("{}{}{}", speaker, speaker.empty() ? "" : " ", content_of(message));
  }
  return make_prompt(text.append(kAssistantTurn), PromptForm::text);
}

std::vector<PromptRow> read_prompts(const Source& source, PromptForm form,
                                    const std::optional<std::string>& system, const DataConfig& data,
                                    const DataConfig& trained) {
  if (source.weight)
    throw InputError("{}: each prompt is answered once, so `weight` has no effect; remove it", source.path);
  PromptReader reader{source,
                      form,
                      system,
                      trained,
                      {.columns = WantedColumns(data, source),
                       .as_chat = form == PromptForm::chat,
                       .ignored = data.ignore_columns}};
  reader.options.columns.only_prompts = true;
  for (const DataFile& file : find_files(source, Purpose::eval, HubSettings::from_environment()).files)
    reader.read(file);
  if (const std::string mistake = find_filter_mistake(reader.options.columns, reader.counts);
      !mistake.empty())
    throw InputError("{}: {}", source.path, mistake);
  if (reader.prompts.empty()) throw InputError("{} has no prompts; write one on each line", source.path);
  const int64_t count = std::ssize(reader.prompts);
  const uint64_t wanted = source.rows.value_or(ceil_fraction(source.fraction.value_or(1), count));
  SampleDraw draw{Random(0, Random::kSample), wanted, reader.prompts.size()};
  std::vector<PromptRow> sample;
  for (PromptRow& prompt : reader.prompts) {
    if (draw.takes_next()) sample.push_back(std::move(prompt));
  }
  return sample;
}

}  // namespace prefopt
