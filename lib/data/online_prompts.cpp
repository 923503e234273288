#include "data/online_prompts.h"

#include <numeric>

#include "base/unicode.h"
#include "data/records.h"
#include "data/truncation.h"

namespace prefopt {
namespace {

/// Tokenises a prompt, and cuts it as if it had an answer of `max_tokens`. Nothing if no room is left for it.
std::optional<Encoded> encode_and_cut(Row row, const Tokenising& settings, int64_t max_tokens,
                                      const Encoder& encoder, RowRemarks& remarks) {
  const Encoding& encoding = settings.encoding;
  Encoded example = encoder.encode(row, encoding, remarks);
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
  if (std::ssize(example.prompt) < whole) remarks.notes.insert(Note::prompt_cut);
  return example;
}

class PromptReader {
 public:
  PromptReader(const Tokenising& settings, const OnlineConfig& online, const Encoder& encoder,
               std::vector<OnlinePrompt>& prompts)
      : settings_(settings),
        encoder_(encoder),
        prompts_(prompts),
        max_tokens_(std::min(online.max_tokens, settings.limits.length)),
        answers_(settings.row.needs == Needs::ranking ? online.samples : 1),
        filler_(std::make_shared<Tokens>(max_tokens_ + answers_)) {
    std::iota(filler_->begin(), filler_->end(), 0);
  }

  TokenisedSource read(const SourceFiles& source) && {
    Counts& counts = loaded_.report.counts;
    const auto has_room = [&] { return !settings_.max_rows || counts.rows < settings_.max_rows; };
    Columns columns = settings_.row.columns;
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
    loaded_.file.mapping = {filler_, nullptr};
    loaded_.file.token_digest = digest_.hex();
    return std::move(loaded_);
  }

 private:
  void skip(const InputError& error) {
    constexpr size_t kMostShown = 5;
    TokenisingReport& report = loaded_.report;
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
    RowRemarks remarks = std::exchange(stated.row.remarks, {});
    std::optional<Encoded> encoded = encode_and_cut(stated.row, settings_, max_tokens_, encoder_, remarks);
    ++counts.shapes[stated.row.shape];
    counts.remarks.add(remarks);
    if (!encoded) {
      counts.dropped[Drop::too_long].push_back(counts.rows);
      return;
    }
    for (const Note note : remarks.notes) counts.noted[note].push_back(counts.rows);
    const size_t length = encoded->answers[0].size();
    Example& example = loaded_.file.examples.emplace_back(encoded->view(counts.rows));
    example.prompt = prompts_
                         .emplace_back(OnlinePrompt{counts.rows, std::move(stated),
                                                    std::move(encoded->prompt), static_cast<int64_t>(length)})
                         .tokens;
    example.answers.clear();
    for (int64_t index = 0; index < answers_; ++index)
      example.answers.emplace_back(TokenSpan(*filler_).subspan(index, length));
    digest_.add_field(bytes_in(example.prompt));
  }

  const Tokenising& settings_;
  const Encoder& encoder_;
  std::vector<OnlinePrompt>& prompts_;
  int64_t max_tokens_;
  int64_t answers_;
  std::shared_ptr<Tokens> filler_;  ///< the stand-ins' answers, of which no two begin alike
  Digest digest_;
  TokenisedSource loaded_;
};

}  // namespace

TokenisedSource load_prompts(const SourceFiles& source, const Tokenising& settings,
                             const OnlineConfig& online, const Encoder& encoder,
                             std::vector<OnlinePrompt>& prompts) {
  static_assert(std::is_nothrow_move_constructible_v<OnlinePrompt>,
                "a copy would leave the stand-ins dangling");
  return PromptReader(settings, online, encoder, prompts).read(source);
}

}  // namespace prefopt
