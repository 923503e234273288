#include "data/encode/conversion.h"

#include <algorithm>
#include <bit>

#include "base/crypto/hash.h"
#include "base/text/unicode.h"
#include "data/encode/special_tokens.h"
#include "data/encode/truncation.h"
#include "data/rows/messages.h"
#include "data/rows/prompt_boundary.h"
#include "data/rows/selection.h"

namespace prefopt {
namespace {

bool has_identical_answers(const Encoded& example) {
  const Example view = example.view();
  const auto answers = view.whole_answers();
  const auto same_part = [](const Answer& one, const Answer& other) {
    return std::ranges::equal(one, other) && std::ranges::equal(one.weights, other.weights);
  };
  return answers.size() > 1 && std::ranges::all_of(answers, [&](std::span<const Answer> parts) {
           return std::ranges::equal(parts, answers[0], same_part);
         });
}

/// Whether an answer holds a user's turn, as when two conversations diverge before their last turn.
bool has_user_turn_in_answer(const Row& row) {
  if (row.kind.is(Notation::transcripts)) {
    return std::ranges::any_of(row.answers, [](const Json& answer) {
      return answer.get_ref<const std::string&>().find(kHumanTurn) != std::string::npos;
    });
  }
  const auto from_user = [](const Json& message) {
    return has_role(message, "user") || has_role(message, "system");
  };
  return row.form == Row::Form::messages && std::ranges::any_of(row.answers, [&](const Json& answer) {
           return std::ranges::any_of(answer, from_user);
         });
}

void refuse_unknown_speaker(const Row& row) {
  for (const Json& answer : row.answers) {
    const Json& last = answer.empty() ? (row.prompt.empty() ? Json() : row.prompt.back()) : answer.back();
    if (!last.is_null() && !has_known_role(last) &&
        std::ranges::none_of(answer, [](const Json& message) { return has_role(message, "assistant"); }))
      throw InputError(
          "the answer's role is {}, and only the assistant's turns are scored; call that role \"assistant\"",
          excerpt(dump_json(last["role"])));
  }
}

bool scores_all_turns(const Row& row, const EncodingSettings& settings) {
  const bool is_example = settings.row.needs == Needs::best_answer && row.kind.feedback == Feedback::none;
  return settings.train_on ? settings.train_on == TrainOn::all
                           : is_example && row.form == Row::Form::messages;
}

/// Notes the parts of a row that these settings treat unexpectedly, and refuses those that cannot work.
void check_row(const Row& row, const EncodingSettings& settings, const Tokenizer& tokenizer,
               RowFindings& findings) {
  if (row.form == Row::Form::text && scores_all_turns(row, settings) && is_transcript(row.prompt))
    throw UnusableTokenizer(
        "data.train_on=all needs a transcript's turns as messages; set data.as_chat=true");
  if (row.form != Row::Form::messages) return;
  refuse_unknown_speaker(row);
  if (spells_special_token(row, tokenizer)) findings.notes.insert(Note::special_token);
  const bool could_score_more = settings.row.needs == Needs::best_answer &&
                                !scores_all_turns(row, settings) && row.kind.feedback == Feedback::none;
  if (could_score_more &&
      std::ranges::any_of(row.prompt, [](const Json& message) { return weight_of(message) > 0; }))
    findings.notes.insert(Note::earlier_answers);
}

/// Shortens an encoded row to the limits, as far as they allow that.
std::optional<Drop> fit_length(Row& row, const EncodingSettings& settings, const Encoder& encoder,
                               RowFindings& findings, Encoded& example) {
  const Encoding& encoding = settings.encoding;
  const Limits& limits = settings.limits;
  std::optional<int64_t> prompt_limit = limits.prompt;
  if (row.form == Row::Form::messages) {
    const int64_t longest = example.view().longest_text();
    const ChatFit fit = longest <= prompt_limit.value_or(limits.length)
                            ? ChatFit::whole
                            : fit_chat(row, longest, limits, encoder, encoding);
    if (fit == ChatFit::frame_too_long) return Drop::frame_too_long;
    if (fit == ChatFit::question_too_long) return Drop::too_long;
    if (fit == ChatFit::cut) findings.notes.insert(Note::prompt_cut);
    const bool has_moved_turns = scores_all_turns(row, settings) && score_all_turns(row);
    if (fit == ChatFit::cut || has_moved_turns) {
      const Encoded uncut = std::exchange(example, encoder.encode(row, encoding, findings));
      example.prompt_key = uncut.prompt_key;
      example.conversation_key = uncut.conversation_key;
    }
    prompt_limit = limits.length - 1;
  }

  const Cuts cuts = truncate(example, limits.length, prompt_limit, encoder.tokenizer().bos());
  if (!limits.cuts_answers && (cuts.answer || (cuts.prompt && !limits.prompt))) return Drop::too_long;
  if (cuts.prompt) findings.notes.insert(Note::prompt_cut);
  if (cuts.answer) findings.notes.insert(Note::answer_cut);
  return std::nullopt;
}

/// Encodes a row whose answers are selected, into `example`.
std::optional<Drop> encode_row(Row row, const EncodingSettings& settings, const Encoder& encoder,
                               RowFindings& findings, Encoded& example) {
  const Encoding& encoding = settings.encoding;
  const bool is_chat = row.form == Row::Form::messages;
  const bool compares = settings.row.needs != Needs::every_answer;
  const bool scores_all = scores_all_turns(row, settings);
  check_row(row, settings, encoder.tokenizer(), findings);
  if (!encoding.has_reward_head && !scores_all && has_user_turn_in_answer(row))
    return Drop::user_turn_in_answer;
  if (is_chat && std::ranges::any_of(row.answers, &Json::empty)) return Drop::no_answer;
  example = encoder.encode(row, encoding, findings);
  // A reward model needs no prompt, and may read an empty answer's reward at the prompt's last token.
  const bool lacks_answer = std::ranges::any_of(example.answers, &Tokens::empty);
  if (example.prompt.empty() && (!encoding.has_reward_head || lacks_answer || example.answers.empty()))
    return Drop::no_prompt;
  if (lacks_answer && !encoding.has_reward_head) return Drop::no_answer;
  if (compares && has_identical_answers(example)) return Drop::identical_answers;

  if (const auto drop = fit_length(row, settings, encoder, findings, example)) return drop;
  const Example view = example.view();
  if (!encoding.has_reward_head && std::ranges::count(view.answers, 0, &Answer::scored) > 0)
    return Drop::no_answer;
  return compares && has_identical_answers(example) ? std::optional(Drop::identical_after_cut) : std::nullopt;
}

uint64_t content_key_of(std::span<const Encoded> examples, bool is_of_rater) {
  const auto key_of = [](const auto& values) { return fingerprint(std::as_bytes(std::span(values))); };
  std::vector<std::pair<uint64_t, double>> answers;  // each answer's key and label
  for (const Encoded& example : examples) {
    for (const Answer& part : example.view().answers) {
      const uint64_t key = key_of(std::array{key_of(TokenSpan(part)), key_of(part.weights),
                                             part.continues ? answers.back().first : 0});
      (part.continues ? answers.back() : answers.emplace_back()) = {key, part.label};
    }
  }
  std::ranges::sort(answers);
  // A thumb and a pair each have one opposite. A longer list has none, so its labels are a part of its
  // content.
  const bool side = answers[0].second > (answers.size() == 2 ? answers[1].second : 0);
  std::vector<uint64_t> keys{examples[0].prompt_key};
  for (const auto& [key, label] : answers)
    keys.insert(keys.end(), {key, answers.size() > 2 ? std::bit_cast<uint64_t>(label) : 0});
  return key_of(keys) << 2 | (is_of_rater ? RowKeys::kIsRater : 0) |
         (side && answers.size() <= 2 ? RowKeys::kSide : 0);
}

}  // namespace

Converted convert_row(Row row, const EncodingSettings& settings, const Encoder& encoder,
                      RowFindings& findings) {
  const bool is_of_rater = row.kind.feedback == Feedback::thumb || findings.roles.contains(Role::winner);
  Selected selection = select_answers(std::move(row), settings.row, findings);
  Converted converted{{}, selection.drop};
  for (Row& selected : selection.rows) {
    if (settings.archive != nullptr) converted.saved.push_back(as_saved_row(selected, settings.row.needs));
    if (const auto drop =
            encode_row(std::move(selected), settings, encoder, findings, converted.examples.emplace_back()))
      return {{}, drop};
  }
  if (!converted.examples.empty()) converted.content_key = content_key_of(converted.examples, is_of_rater);
  return converted;
}

}  // namespace prefopt
