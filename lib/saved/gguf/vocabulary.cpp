#include "saved/gguf/vocabulary.h"

#include <fmt/ranges.h>

#include "base/text/unicode.h"
#include "data/text/tokenizers/component.h"
#include "saved/gguf/sample_chat.h"

namespace prefopt::gguf {
namespace {

constexpr std::string_view kSpaceMark = "▁";

/// A byte-level pre-tokeniser that is built into llama.cpp. tests/parity/test_gguf.py checks each there.
struct Pretokenizer {
  const char* name;
  std::string_view steps;  ///< the normalisers and pre-tokenisers, as steps_of() describes them
  bool ignores_merges = false;
};

constexpr std::string_view kLlama3Steps =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+, bytes)";

constexpr std::array<Pretokenizer, 8> kPretokenizers{{
    {"gpt-2", "words, bytes"},
    {"smollm", "digits, words, bytes"},
    {"llama-bpe", kLlama3Steps, true},
    {"dbrx", kLlama3Steps},
    {"qwen2",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+, bytes)"},
    {"qwen35",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+, bytes)"},
    {"tekken",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
     R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+, bytes)",
     true},
    {"gpt-4o",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
     R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+, bytes)"},
}};

[[noreturn]] void refuse_tokenizer(const std::string& fault) {
  throw InputError(
      "the tokenizer {}, so llama.cpp might give other ids than training did; export without --gguf, and "
      "serve the model with transformers or vLLM",
      fault);
}

/// Describes one normaliser or pre-tokeniser in words. Returns an empty string if it does not matter here.
std::string step_of(const LargeJson& part) {
  std::string type = part.at("type");
  const LargeJson& pattern = member(part, "pattern");
  if (type == "NFC") return "";  // llama.cpp does not normalise, and nearly all text is already in that form.
  if (type == "Digits" && member(part, "individual_digits") == true) return "digits";
  if (type == "ByteLevel" && !member_or(part, "add_prefix_space", false))
    return member_or(part, "use_regex", true) ? "words, bytes" : "bytes";
  if (type == "Split" && pattern.contains("Regex") &&
      part.at("behavior") == (member_or(part, "invert", false) ? "Removed" : "Isolated"))
    return pattern["Regex"];
  if (type == "Split" && member(pattern, "String") == " ") return "split at spaces";
  if (type == "Prepend" && part.at("prepend") == kSpaceMark) return "mark each start";
  if (type == "Replace" && member(pattern, "String") == " " && part.at("content") == kSpaceMark)
    return "mark spaces";
  if (type == "Metaspace" && part.at("replacement") == kSpaceMark && member(part, "split") == false) {
    if (member(part, "prepend_scheme") == "first") return "mark the first start, mark spaces";
    if (member(part, "prepend_scheme") == "never") return "mark spaces";
  }
  return type;
}

std::string steps_of(const LargeJson& spec) {
  std::vector<std::string> steps;
  for (const auto& [key, parts] :
       {std::pair{"normalizer", "normalizers"}, {"pre_tokenizer", "pretokenizers"}}) {
    for (const LargeJson& part : flatten_component(member(spec, key), parts)) steps.push_back(step_of(part));
  }
  std::erase(steps, "");
  // Once the spaces are marks, there are none to split at.
  return replace_all(fmt::format("{}", fmt::join(steps, ", ")), "mark spaces, split at spaces",
                     "mark spaces");
}

/// Each merge as its two parts with `separator` between them.
std::vector<std::string> merges_of(const LargeJson& model, const char* separator) {
  std::vector<std::string> merges;
  for (const LargeJson& merge : model.at("merges")) {
    merges.push_back(merge.is_string()
                         ? replace_all(merge.get<std::string>(), " ", separator)
                         : merge.at(0).get<std::string>() + separator + merge.at(1).get<std::string>());
  }
  return merges;
}

/// Refuses a token that strips white space which the template puts beside it. llama.cpp does not strip.
void refuse_stripping(const LargeJson& spec, const Tokenizer& tokenizer) {
  const std::string chat = sample_chat(tokenizer, 2, false) + sample_chat(tokenizer, 2, true);
  for (const LargeJson& entry : member(spec, "added_tokens")) {
    const AddedToken token = read_added_token(entry, 0);
    for (const char space : {' ', '\n'}) {
      if ((token.strip_left && chat.find(space + token.content) != std::string::npos) ||
          (token.strip_right && chat.find(token.content + space) != std::string::npos))
        refuse_tokenizer(fmt::format("strips the white space beside \"{}\"", excerpt(token.content)));
    }
  }
}

void add_tokens(Metadata& keys, const LargeJson& spec, const Tokenizer& tokenizer, int64_t size) {
  const LargeJson& model = spec.at("model");
  const bool has_marks = member_or(model, "byte_fallback", false);
  std::vector<std::string> tokens(size);
  std::vector<int32_t> types(size, kNormal);
  for (const auto& [text, id] : model.at("vocab").items()) {
    if (id >= size) continue;
    tokens[id] = text;
    if (has_marks && text.size() == std::size("<0x00>") - 1 && text.starts_with("<0x")) types[id] = kByte;
  }
  std::vector<bool> is_added(size);
  for (const LargeJson& entry : member(spec, "added_tokens")) {
    // llama.cpp would print an added token's space marks, so such a token must come from merges.
    const bool has_mark =
        has_marks && entry.at("content").get<std::string>().find(kSpaceMark) != std::string::npos;
    if (const int64_t id = entry.at("id"); id < size) is_added[id] = !has_mark;
  }
  for (Token id = 0; id < size; ++id) {
    const std::string text = tokenizer.decode(Tokens{id});
    const auto special = tokenizer.special_tokens().split(text);
    const bool is_special = std::ranges::count(special, std::optional(id), &AddedTokens::Part::id) > 0;
    if (is_special || is_added[id] || tokens[id].empty()) {
      tokens[id] = text;
      types[id] = is_special ? kControl : kUserDefined;
    }
    if (has_marks && member(model, "unk_token") == text) {
      types[id] = kUnknown;
      keys["tokenizer.ggml.unknown_token_id"] = static_cast<uint32_t>(id);
    }
    if (tokens[id].empty() || tokens[id].find('\0') != std::string::npos) {
      tokens[id] = fmt::format("[PAD{}]", id);
      types[id] = kUnused;
    }
  }
  keys[kTokensKey] = std::move(tokens);
  keys[kTokenTypesKey] = std::move(types);
}

void add_byte_level(Metadata& keys, const LargeJson& model, const std::string& steps) {
  const auto* pretokenizer = std::ranges::find_if(kPretokenizers, [&](const Pretokenizer& each) {
    return each.steps == steps && each.ignores_merges == member_or(model, "ignore_merges", false);
  });
  if (pretokenizer == kPretokenizers.end())
    refuse_tokenizer(fmt::format("splits text in a way that has not been checked ({})", excerpt(steps)));
  keys["tokenizer.ggml.model"] = std::string("gpt2");
  keys["tokenizer.ggml.pre"] = std::string(pretokenizer->name);
}

void add_sentencepiece(Metadata& keys, const LargeJson& model, const std::string& steps,
                       const Tokenizer& tokenizer, int64_t size) {
  // llama.cpp marks the start of all text between special tokens, or of none.
  bool marks_starts = steps == "mark each start, mark spaces";
  if (steps == "mark the first start, mark spaces") {
    marks_starts = !tokenizer.has_chat_template();
    if (!marks_starts && !starts_with_bos(tokenizer))
      refuse_tokenizer("marks only the first word, and the template has no BOS before it");
  } else if (!marks_starts && steps != "mark spaces") {
    refuse_tokenizer(fmt::format("splits text in a way that has not been checked ({})", excerpt(steps)));
  }
  // llama.cpp merges the pair whose result scores highest. A token that no merge makes scores lowest.
  const std::vector<std::string> merged = merges_of(model, "");
  std::vector<float> scores(size, -static_cast<float>(merged.size()));
  for (size_t rank = merged.size(); rank-- > 0;) {
    if (const int64_t id = model.at("vocab").at(merged[rank]); id < size)
      scores[id] = -static_cast<float>(rank);
  }
  keys["tokenizer.ggml.model"] = std::string("llama");
  keys["tokenizer.ggml.pre"] = std::string("default");
  keys["tokenizer.ggml.scores"] = std::move(scores);
  keys["tokenizer.ggml.add_space_prefix"] = marks_starts;
}

void add_special_ids(Metadata& keys, const Tokenizer& tokenizer, int64_t size, TokenSpan stops) {
  const auto name = [&](const char* role, std::optional<Token> id) {
    if (id && *id < size) keys[fmt::format("tokenizer.ggml.{}_token_id", role)] = static_cast<uint32_t>(*id);
  };
  name("bos", tokenizer.bos());
  name("padding", tokenizer.pad());
  // llama.cpp stops at these three. The template prints the first as its `eos_token`.
  Tokens endings = tokenizer.answer_endings();
  std::ranges::copy_if(stops, std::back_inserter(endings),
                       [&](Token id) { return std::ranges::count(endings, id) == 0; });
  for (size_t index = 0; const char* role : {"eos", "eot", "eom"}) {
    if (index < endings.size()) name(role, endings[index++]);
  }
  keys["tokenizer.ggml.add_bos_token"] = starts_with_bos(tokenizer);
  keys["tokenizer.ggml.add_eos_token"] = false;
}

void add_templates(Metadata& keys, const std::map<std::string, std::string>& files) {
  const auto config = files.find("tokenizer_config.json");
  const Json stated = config == files.end() ? Json() : member(parse_json(config->second), "chat_template");
  if (stated.is_string()) keys["tokenizer.chat_template"] = stated.get<std::string>();
  for (const Json& named : stated.is_array() ? stated : Json::array()) {
    const std::string name = named.at("name");
    keys["tokenizer.chat_template" + (name == "default" ? "" : "." + name)] =
        named.at("template").get<std::string>();
  }
  for (const auto& [name, text] : files) {
    const fs::path path(name);
    if (name == "chat_template.jinja") keys["tokenizer.chat_template"] = text;
    if (path.parent_path() == kAdditionalTemplates)
      keys["tokenizer.chat_template." + path.stem().string()] = text;
  }
}

}  // namespace

Metadata describe_vocabulary(const Tokenizer& tokenizer, int64_t size, TokenSpan stops) {
  const auto file = tokenizer.files().find("tokenizer.json");
  if (file == tokenizer.files().end()) {
    throw InputError(
        "GGUF export needs a tokenizer.json, and the model has only a tokenizer.model; load the tokenizer in "
        "transformers and save it again, which writes one");
  }
  const auto spec = parse_json<LargeJson>(file->second);
  Metadata keys;
  in_json_file(file->first, [&] {
    const LargeJson& model = spec.at("model");
    refuse_stripping(spec, tokenizer);
    if (member_or(model, "byte_fallback", false)) {
      add_sentencepiece(keys, model, steps_of(spec), tokenizer, size);
    } else {
      add_byte_level(keys, model, steps_of(spec));
    }
    add_tokens(keys, spec, tokenizer, size);
    keys[kMergesKey] = merges_of(model, " ");  // Ollama reads them for Gemma 4 too.
  });
  add_special_ids(keys, tokenizer, size, stops);
  add_templates(keys, tokenizer.files());
  // Both engines turn thinking on unless a request turns it off, so the file pins the mode that was trained.
  if (has_thinking_off(tokenizer)) {
    for (auto& [key, value] : keys) {
      if (key.starts_with("tokenizer.chat_template"))
        std::get<std::string>(value).insert(0, "{%- set enable_thinking = false %}{{- '' }}");
    }
  }
  return keys;
}

}  // namespace prefopt::gguf
