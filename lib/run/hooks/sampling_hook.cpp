#include "run/hooks/sampling_hook.h"

#include "base/progress.h"
#include "base/unicode.h"
#include "device/memory.h"
#include "device/profile.h"
#include "infer/generation.h"

namespace prefopt {

void SamplingHook::on_start() {
  // A resume may have other prompts, and the starting model is then gone.
  const Json earlier = std::exchange(state_.samples, Json::array());
  for (const std::string& prompt : output_.sample_prompts) {
    const auto same = std::find_if(earlier.begin(), earlier.end(),
                                   [&](const Json& sample) { return sample.at("prompt") == prompt; });
    state_.samples.push_back(same != earlier.end() ? *same : Json{{"prompt", prompt}});
  }
  if (state_.step == 0) decode("before");
}

void SamplingHook::decode(const char* moment) {
  if (output_.sample_prompts.empty()) return;
  const Phase phase("samples", Phase::Kind::aside);
  const Generator generate{trainer_.decoder(), inputs_.tokenizer,
                           inputs_.model.stop_tokens(inputs_.tokenizer.answer_endings()),
                           output_.sample_max_tokens};
  Progress progress("decoding the samples", std::ssize(inputs_.sample_prompts));
  for (int64_t index = 0; const Tokens& prompt : inputs_.sample_prompts) {
    const auto decode_one = [&] {
      const Generation made = generate(prompt);
      state_.samples[index][moment] = to_utf8(made.text) + (made.has_stopped ? "" : " […]");
    };
    // No sample is worth the run.
    try {
      if (trainer_.group().leads() && !fits_in_memory(decode_one)) throw RunError("it ran out of memory");
    } catch (const RunError& error) {
      warn(fmt::format("sample {} was not decoded: {}", index + 1, error.what()));
    }
    trainer_.decoder().serve_other_ranks();
    trainer_.group().wait_patiently();
    progress.advance_to(++index);
    if (state_.step == 0) pause_();
  }
}

}  // namespace prefopt
