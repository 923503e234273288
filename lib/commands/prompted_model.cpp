#include "commands/prompted_model.h"

#include "base/console/progress.h"
#include "data/dataset/prompts.h"
#include "report/run_files.h"

namespace prefopt {
namespace {

/// Returns the end of each run of prompts with the same RoPE. A prompt's length picks longrope's factors.
std::vector<size_t> ends_of_equal_rope(const Json& config, std::span<const Prompt> prompts) {
  std::map<size_t, bool> known;
  const auto is_long = [&](const Prompt& prompt) {
    const auto [found, is_new] = known.try_emplace(prompt.tokens.size());
    if (is_new)
      found->second =
          std::ranges::any_of(parse_model_spec(config, std::ssize(prompt.tokens)).ropes, &RopeSpec::is_long);
    return found->second;
  };
  const bool any_is_long =
      is_long(std::ranges::max(prompts, {}, [](const Prompt& prompt) { return prompt.tokens.size(); }));
  std::vector<size_t> ends;
  for (size_t index = 1; any_is_long && index < prompts.size(); ++index) {
    if (is_long(prompts[index]) != is_long(prompts[index - 1])) ends.push_back(index);
  }
  ends.push_back(prompts.size());
  return ends;
}

/// The data settings of the first model that lies in a run.
DataConfig data_of_run(std::span<const std::string> models) {
  for (const std::string& model : models) {
    if (const auto run = run_folder_of(expand_home(model)))
      return load_config(*run / run_files::kConfig).data;
  }
  return {};
}

/// The sources that `--prompts` names, as `data.eval` would.
std::vector<Source> sources_of(const std::string& name) {
  if (std::error_code absent; name.empty() || fs::exists(name, absent)) return {{name}};
  Config config;
  at_place("--prompts", [&] { set_from_command_line(config, "data.eval", name); });
  return config.data.eval;
}

}  // namespace

std::vector<PromptRow> DecodingRequest::read(std::span<const std::string> models) const {
  if (sampling.temperature == 0 && sampling.top_p < 1)
    throw InputError("--top-p has no effect on greedy decoding; remove it, or add --temperature");
  if (sampling.temperature == 0 && samples > 1)
    throw InputError("greedy decoding would give the same answer for all --samples; add --temperature");
  const PromptForm form = raw ? PromptForm::text : PromptForm::chat;
  std::vector<PromptRow> rows;
  for (const std::string& text : prompts) rows.push_back({make_prompt(text, form, system)});
  if (prompts_file) {
    const std::vector<Source> named = sources_of(*prompts_file);
    const DataConfig trained = data_of_run(models);
    for (const Source& source : named)
      std::ranges::move(read_prompts(source, form, system, columns.data, trained), std::back_inserter(rows));
  }
  if (rows.empty()) throw InputError("there is nothing to answer; add --prompt TEXT or --prompts FILE");
  return rows;
}

ops::Backend DecodingRequest::start_backend(const SavedModel& first, const SavedModel& second) const {
  if (base && !first.adapter && !second.adapter)
    throw InputError("--base has no effect without an adapter; remove it");
  return ops::start_single_process((second.needs_fp32 ? second : first).with_precision(hardware));
}

PromptedModel::PromptedModel(const std::string& its_name, const DecodingRequest& request,
                             std::span<const PromptRow> rows)
    : name(its_name),
      saved(its_name, request.base),
      tokenizer(saved.tokenizer_source()),
      encoder(tokenizer, saved.model.spec.vocabulary) {
  saved.model.require_language_model();
  for (const PromptRow& each : rows) add(each);
  // A tuned model's own files list the tokens that its answers ended in; an adapter has only its tokenizer.
  const bool lacks_eos = saved.model.stop_tokens().empty() || saved.has_own_tokenizer();
  stop_tokens = saved.model.stop_tokens(lacks_eos ? tokenizer.answer_endings() : Tokens());
  if (const Json penalty = member(saved.model.generation_config(), "repetition_penalty");
      penalty.is_number() && penalty != 1)
    notice(fmt::format("{} suggests a repetition penalty of {}, which is not applied", name, penalty.dump()));
}

void PromptedModel::add(const PromptRow& prompt) {
  const Row row = in_form(prompt, saved.prompt_format.form);
  are_chats.push_back(row.form == Row::Form::messages);
  if (are_chats.back() && !tokenizer.has_chat_template())
    throw InputError("{} has no chat template; add --raw to have it continue plain text", name);
  at_place(fmt::format("prompt {}", prompts.size() + 1), [&] {
    const int64_t length =
        std::ssize(prompts.emplace_back(encoder.encode_prompt(row, {saved.prompt_format.special_tokens})));
    if (const int64_t most = saved.model.spec.max_positions; length > most)
      throw InputError("it has {} tokens, and {} was made for {}; shorten it", length, name, most);
  });
}

void PromptedModel::answer(const LoadedModel& frozen, const DecodingRequest& request,
                           const Generator::Listener& listener) const {
  const int64_t bytes = frozen.spare_decoding_bytes();
  // An answer's rows are reserved when it starts, so a limit that stands for "no limit" must be lowered.
  constexpr int64_t kLeastLimit = 1024;
  constexpr int64_t kMostLimit = 1 << 18;
  const DecodingBytes each = frozen.decoder().decoding_bytes(1);
  const int64_t limit = std::clamp(bytes / (each.per_row + each.per_key + 1), kLeastLimit, kMostLimit);
  if (request.max_tokens > limit) notice(fmt::format("the KV cache limits an answer to {} tokens", limit));
  std::vector<Prompt> all;
  for (const Tokens& tokens : prompts)
    all.push_back({.tokens = tokens,
                   .max_tokens = std::min(request.max_tokens, limit),
                   .is_chat = are_chats[all.size()]});
  count_repeats(all);

  for (size_t first = 0; const size_t end : ends_of_equal_rope(saved.model.config, all)) {
    const int64_t earlier = static_cast<int64_t>(first) * request.samples;
    Generator::Listener own{[&](int64_t number, Generation generation, double seconds) {
      listener.on_answer(earlier + number, std::move(generation), seconds);
    }};
    if (listener.on_token)
      own.on_token = [&](int64_t number, Token token) { listener.on_token(earlier + number, token); };
    if (listener.on_turn)
      own.on_turn = [&](int64_t number, TokenSpan turn) { return listener.on_turn(earlier + number, turn); };
    own.is_interrupted = listener.is_interrupted;
    const Decoder decoder =
        frozen.decoder_as(parse_model_spec(saved.model.config, std::ssize(prompts[first])));
    Generator generator{decoder, tokenizer, stop_tokens, bytes, request.sampling, request.samples};
    generator.batch_size = request.batch_size.value_or(generator.batch_size);
    generator(std::span(all).subspan(first, end - first), own);
    first = end;
  }
}

std::vector<Generation> PromptedModel::answer_all(const LoadedModel& frozen, const DecodingRequest& request,
                                                  const std::string& label) const {
  std::vector<Generation> answers(prompts.size() * request.samples);
  Progress progress(label, std::ssize(answers));
  int64_t done = 0;
  answer(frozen, request, {[&](int64_t number, Generation generation, double /*seconds*/) {
           answers[number] = std::move(generation);
           progress.advance_to(++done);
         }});
  return answers;
}

}  // namespace prefopt
