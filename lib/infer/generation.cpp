#include "infer/generation.h"

#include "base/unicode.h"

namespace prefopt {

Generation Generator::operator()(TokenSpan prompt, uint64_t text_number,
                                 const std::function<void(std::string_view)>& on_text) const {
  Decoder::Cache cache;
  TokenPicker picker(sampling, text_number);
  Generation made;
  size_t shown = 0;
  const auto show_up_to = [&](size_t end) {
    if (on_text && end > shown) on_text(std::string_view(made.text).substr(shown, end - shown));
    shown = std::max(shown, end);
  };
  for (TokenSpan news = prompt; std::ssize(made.tokens) < max_tokens;) {
    const at::Tensor logits = decoder.next_logits(news, cache).to(at::kCPU, at::kFloat);
    made.tokens.push_back(picker.pick({logits.data_ptr<float>(), static_cast<size_t>(logits.numel())}));
    made.has_stopped = std::ranges::count(stop_tokens, made.tokens.back()) > 0;
    if (made.has_stopped) break;
    news = std::span(made.tokens).last(1);
    made.text += tokenizer.decode(news);
    show_up_to(made.text.size() - unfinished_bytes(made.text));
  }
  show_up_to(made.text.size());
  return made;
}

}  // namespace prefopt
