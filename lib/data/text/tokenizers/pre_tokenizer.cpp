#include "data/text/tokenizers/pre_tokenizer.h"

#include <map>

#include "base/text/unicode.h"
#include "base/work_budget.h"
#include "data/text/tokenizers/alphabet.h"
#include "data/text/tokenizers/component.h"
#include "data/text/tokenizers/pattern.h"

namespace prefopt {
namespace {

using Words = PreTokenizer::Words;
using Step = PreTokenizer::Step;

/// The way a split treats its delimiter.
enum class Delimiter : uint8_t { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Step split_step(Pattern pattern, Delimiter rule, bool invert = false) {
  return [=, pattern = std::move(pattern)](const std::string& word, bool, Words& words) {
    bool first = true;
    bool previous = false;
    for (const auto& [piece, matched] : pattern.cut(word)) {
      const bool delimiter = matched != invert;
      if (rule == Delimiter::removed && delimiter) continue;
      const bool joins = (rule == Delimiter::merged_with_previous && delimiter && !previous) ||
                         (rule == Delimiter::merged_with_next && previous && !delimiter) ||
                         (rule == Delimiter::contiguous && delimiter == previous);
      if (first || !joins) words.emplace_back();
      words.back() += piece;
      first = false;
      previous = delimiter;
    }
  };
}

Delimiter delimiter_rule(const std::string& name) {
  const std::map<std::string, Delimiter> rules{{"Removed", Delimiter::removed},
                                               {"Isolated", Delimiter::isolated},
                                               {"MergedWithPrevious", Delimiter::merged_with_previous},
                                               {"MergedWithNext", Delimiter::merged_with_next},
                                               {"Contiguous", Delimiter::contiguous}};
  if (!rules.contains(name)) throw InputError("the Split behavior {} is not supported", name);
  return rules.at(name);
}

void add_byte_level(const LargeJson& spec, std::vector<Step>& steps) {
  if (member_or(spec, "add_prefix_space", true)) {
    steps.emplace_back([](const std::string& word, bool, Words& words) {
      words.push_back(word.starts_with(' ') ? word : " " + word);
    });
  }
  if (member_or(spec, "use_regex", true)) {
    // Part of the format: ByteLevel implies GPT-2's expression without stating it.
    steps.push_back(split_step(
        Pattern::regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
        Delimiter::isolated));
  }
  steps.emplace_back(
      [](const std::string& word, bool, Words& words) { words.push_back(to_byte_alphabet(word)); });
}

void add_metaspace(const LargeJson& spec, std::vector<Step>& steps) {
  const auto mark = spec.at("replacement").get<std::string>();
  if (split_characters(mark).size() != 1) throw InputError("the Metaspace replacement must be one character");
  const auto scheme = member_or<std::string>(spec, "prepend_scheme",
                                             member_or(spec, "add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    throw InputError("the Metaspace prepend_scheme {} is not supported", scheme);
  }
  steps.emplace_back([=](const std::string& word, bool at_start, Words& words) {
    words.push_back(replace_all(word, " ", mark));
    const bool prepends = scheme == "always" || (scheme == "first" && at_start);
    if (prepends && !words.back().starts_with(mark)) words.back().insert(0, mark);
  });
  if (member_or(spec, "split", true)) {
    steps.push_back(split_step(Pattern::from_json({{"String", mark}}), Delimiter::merged_with_next));
  }
}

}  // namespace

PreTokenizer::PreTokenizer(const LargeJson& spec) {
  for (const LargeJson& part : flatten_component(spec, "pretokenizers")) {
    const auto type = part.at("type").get<std::string>();
    if (type == "ByteLevel") {
      add_byte_level(part, steps_);
      is_byte_level_ = true;
    } else if (type == "Metaspace") {
      add_metaspace(part, steps_);
    } else if (type == "Digits") {
      const bool each = member_or(part, "individual_digits", false);
      steps_.push_back(
          split_step(Pattern::regex(R"(\p{N})"), each ? Delimiter::isolated : Delimiter::contiguous));
    } else if (type == "Split") {
      steps_.push_back(split_step(Pattern::from_json(part.at("pattern")),
                                  delimiter_rule(part.at("behavior").get<std::string>()),
                                  member_or(part, "invert", false)));
    } else {
      throw InputError(
          "the pre-tokenizer {} is not supported (supported: ByteLevel, Metaspace, Digits, Split)", type);
    }
  }
}

Words PreTokenizer::operator()(std::string text, bool at_start) const {
  Words words;
  words.push_back(std::move(text));
  for (const Step& step : steps_) {
    Words finer;
    for (size_t i = 0; i < words.size(); ++i) step(words[i], at_start && i == 0, finer);
    words = std::move(finer);
    // A step may also lengthen the text, as Metaspace does by its replacement.
    for (const std::string& word : words) WorkBudget::spend_steps(word.size());
  }
  return words;
}

}  // namespace prefopt
