#include "data/dataset/online_prompts.h"

#include "base/text/unicode.h"
#include "data/dataset/prompts.h"
#include "data/encode/truncation.h"
#include "data/readers/records.h"
#include "data/rows/filter.h"

namespace prefopt {
namespace {

/// Tokenises a prompt, and cuts it to leave room for `max_tokens`. Returns nothing if it cannot fit.
std::optional<Encoded> encode_and_cut(Row row, const EncodingSettings& settings, int64_t max_tokens,
                                      const Encoder& encoder, RowFindings& findings) {
  const Encoding& encoding = settings.encoding;
  Encoded example = encoder.encode(row, encoding, findings);
  const auto whole = std::ssize(encoder.encode_prompt(row, encoding));
  const Limits& limits = settings.limits;
  std::optional<int64_t> limit = limits.prompt;
  if (row.form == Row::Form::messages) {
    const ChatFit fit = fit_chat(row, whole + max_tokens, {limits.length, limits.prompt}, encoder, encoding);
    if (fit == ChatFit::frame_too_long || fit == ChatFit::question_too_long) return std::nullopt;
    limit = limits.length - 1;
  }
  example.prompt = encoder.encode_prompt(row, encoding);
  example.answers = {Tokens(max_tokens)};
  const Cuts cuts = truncate(example, limits.length, limit, encoder.tokenizer().bos());
  if (cuts.prompt && !limits.cuts_answers && !limits.prompt) return std::nullopt;
  if (std::ssize(example.prompt) < whole) findings.notes.insert(Note::prompt_cut);
  return example;
}

}  // namespace

EncodedPrompts load_prompts(const SourceFiles& source, const EncodingSettings& settings, int64_t max_tokens,
                            const PreparePrompt& prepare, const Encoder& encoder) {
  max_tokens = std::min(max_tokens, settings.limits.length);
  EncodedPrompts loaded;
  Counts& counts = loaded.report.counts;
  Digest digest;
  const auto add_prompt = [&](const Record& record, const std::string& name, bool text_cells) {
    const auto split_key = filter_row(record.parse(), settings.row.columns, counts.findings);
    if (!split_key) {
      counts.dropped[Drop::filtered].push_back(counts.rows);
      return;
    }
    PromptRow stated = parse_prompt_record(record, name, settings.row, text_cells);
    if (stated.row.form == Row::Form::ids)
      throw InputError("a judge reads texts, and this row has token ids; give its prompt");
    if (stated.row.prompt.size() == 1 && trim(stated.last_message_text()).empty())
      throw InputError("the prompt is empty; fill it, or remove the row");
    if (prepare) prepare(stated);
    RowFindings findings = std::exchange(stated.row.findings, {});
    std::optional<Encoded> encoded = encode_and_cut(stated.row, settings, max_tokens, encoder, findings);
    ++counts.kinds[stated.row.kind];
    counts.findings.add(findings);
    if (!encoded) {
      counts.dropped[Drop::too_long].push_back(counts.rows);
      return;
    }
    for (const Note note : findings.notes) counts.noted[note].push_back(counts.rows);
    digest.add_field(bytes_in(encoded->prompt));
    stated.opens_reasoning = opens_reasoning(encoded->prompt, encoder.tokenizer());
    // A judge may read any column.
    const std::string content = dump_json(stated.columns);
    const RowKeys keys{fingerprint(std::as_bytes(std::span(content))) << 2, *split_key};
    loaded.prompts.push_back({counts.rows, std::move(stated), std::move(encoded->prompt),
                              std::ssize(encoded->answers[0]), encoded->conversation_key, encoded->prompt_key,
                              keys});
  };

  const auto has_room = [&] { return !settings.max_rows || counts.rows < settings.max_rows; };
  WantedColumns columns = settings.row.columns;
  columns.only_prompts = true;
  for (const DataFile& file : source.files) {
    const auto reader = has_room() ? open_records(file.path(), file.name, columns) : nullptr;
    while (const auto record = has_room() ? reader->next() : std::nullopt) {
      ++counts.rows;
      try {
        add_prompt(*record, file.name, reader->has_text_cells());
      } catch (const InputError& error) {
        loaded.report.handle_bad_row(file.name + record->place, error.what(), counts.rows, settings);
        counts.dropped[Drop::malformed].push_back(counts.rows);
      }
    }
  }
  loaded.token_digest = digest.hex();
  return loaded;
}

}  // namespace prefopt
