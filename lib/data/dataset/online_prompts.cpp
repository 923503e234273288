#include "data/dataset/online_prompts.h"

#include "base/text/unicode.h"
#include "data/encode/truncation.h"
#include "data/readers/records.h"

namespace prefopt {
namespace {

/// Tokenises a prompt, and cuts it as if it had an answer of `max_tokens`. Nothing if no room is left for it.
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

class PromptReader {
 public:
  PromptReader(const EncodingSettings& settings, int64_t max_tokens, const Encoder& encoder)
      : settings_(settings), encoder_(encoder), max_tokens_(std::min(max_tokens, settings.limits.length)) {}

  EncodedPrompts read(const SourceFiles& source) && {
    Counts& counts = loaded_.report.counts;
    const auto has_room = [&] { return !settings_.max_rows || counts.rows < settings_.max_rows; };
    WantedColumns columns = settings_.row.columns;
    columns.only_prompts = true;
    for (const DataFile& file : source.files) {
      const auto reader = has_room() ? open_records(file.path(), file.name, columns) : nullptr;
      while (const auto record = has_room() ? reader->next() : std::nullopt) {
        ++counts.rows;
        try {
          at_place(file.name + record->place, [&] { take(*record, reader->has_text_cells()); });
        } catch (const InputError& error) {
          skip(error);
        }
      }
    }
    loaded_.token_digest = digest_.hex();
    return std::move(loaded_);
  }

 private:
  void skip(const InputError& error) {
    constexpr size_t kMostShown = 5;
    EncodingReport& report = loaded_.report;
    if (!settings_.skips_bad_rows)
      throw InputError("{}{}", error.what(),
                       report.counts.rows == 1 ? "" : " (data.on_bad_row=skip leaves such rows out)");
    if (report.skipped.size() < kMostShown) report.skipped.emplace_back(error.what());
    report.counts.dropped[Drop::malformed].push_back(report.counts.rows);
  }

  void take(const Record& record, bool text_cells) {
    Counts& counts = loaded_.report.counts;
    PromptRow stated = PromptRow::parse(record.parse(), settings_.row, text_cells);
    if (stated.row.form == Row::Form::ids)
      throw InputError("a judge reads texts, and this row has token ids; give its prompt");
    if (stated.row.prompt.size() == 1 && trim(stated.last_words()).empty())
      throw InputError("the prompt is empty; fill it, or remove the row");
    RowFindings findings = std::exchange(stated.row.findings, {});
    std::optional<Encoded> encoded = encode_and_cut(stated.row, settings_, max_tokens_, encoder_, findings);
    ++counts.kinds[stated.row.kind];
    counts.findings.add(findings);
    if (!encoded) {
      counts.dropped[Drop::too_long].push_back(counts.rows);
      return;
    }
    for (const Note note : findings.notes) counts.noted[note].push_back(counts.rows);
    digest_.add_field(bytes_in(encoded->prompt));
    loaded_.prompts.push_back({counts.rows, std::move(stated), std::move(encoded->prompt),
                               std::ssize(encoded->answers[0]), encoded->conversation_key});
  }

  const EncodingSettings& settings_;
  const Encoder& encoder_;

  int64_t max_tokens_;

  Digest digest_;
  EncodedPrompts loaded_;
};

}  // namespace

EncodedPrompts load_prompts(const SourceFiles& source, const EncodingSettings& settings, int64_t max_tokens,
                            const Encoder& encoder) {
  return PromptReader(settings, max_tokens, encoder).read(source);
}

}  // namespace prefopt
