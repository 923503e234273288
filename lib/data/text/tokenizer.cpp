#include "data/text/tokenizer.h"

#include <algorithm>
#include <charconv>

#include "base/embedded.h"
#include "base/os/text_file.h"
#include "base/text/unicode.h"
#include "data/text/tokenizers/bpe.h"

namespace prefopt {
namespace {

constexpr size_t kMaxTextBytes = size_t{256} << 20;
constexpr size_t kMaxTemplateBytes = size_t{1} << 20;

Json read_if_present(const ModelSource& source, const std::string& name) {
  const auto path = source.find(name);
  return path ? read_json_object(*path) : Json::object();
}

/// The text of a special token, which a config gives as a string or as an object with a `content`.
std::optional<std::string> token_text(const Json& entry) {
  const Json& text = entry.is_object() ? member(entry, "content") : entry;
  return text.is_string() ? std::optional(text.get<std::string>()) : std::nullopt;
}

std::vector<AddedToken> listed_tokens(const Json& config, const Json& legacy_list) {
  std::vector<AddedToken> tokens;
  for (const auto& [content, id] : legacy_list.items()) tokens.push_back({content, checked_token(id)});
  for (const auto& [key, entry] : member(config, "added_tokens_decoder").items()) {
    int64_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    tokens.push_back(read_added_token(entry, checked_token(id)));
  }
  std::ranges::stable_sort(tokens, {}, &AddedToken::id);
  return tokens;
}

/// The special tokens' texts, in the order in which transformers gives ids to those that have none.
std::vector<std::string> named_tokens(const Json& by_role, const Json& config, const Json& token_map) {
  std::vector<std::string> names;
  const auto add = [&](const Json& entry) {
    if (const auto text = token_text(entry); text && !text->empty()) names.push_back(*text);
  };
  for (const char* role :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"})
    add(member(by_role, role));
  for (const Json& text : by_role) add(text);
  for (const Json* file : {&config, &token_map}) {
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const Json& entry : member(*file, key)) add(entry);
    }
  }
  return names;
}

/// Sets `tokenizer_class` to transformers' plain class, which uses `tokenizer.json` as written, as training
/// did. A model's own class would rebuild the pipeline from the vocabulary, perhaps differently.
void name_plain_class(Json& config) {
  constexpr const char* kPlain = "PreTrainedTokenizerFast";
  const Json stated = member(config, "tokenizer_class");
  if (stated == kPlain || stated == "TokenizersBackend") return;
  config["tokenizer_class"] = kPlain;
  config.erase("auto_map");
  // Add the defaults that the model's own class would have supplied.
  config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  const std::string name = stated.is_string() ? stated.get<std::string>() : "";
  if (name.starts_with("Llama") || name.starts_with("Gemma")) config.emplace("padding_side", "left");
}

/// A value as Jinja spells it.
std::string jinja_literal(const Json& value) {
  if (!value.is_structured()) return value.is_null() ? "none" : dump_json(value);
  std::string items;
  for (const auto& [key, item] : value.items())
    items +=
        (items.empty() ? "" : ", ") + (value.is_object() ? dump_json(key) + ": " : "") + jinja_literal(item);
  return value.is_object() ? "{" + items + " }" : "[" + items + "]";
}

std::string read_bytes(const fs::path& path) {
  const File file(path, File::Mode::read);
  std::string bytes(file.size(), '\0');
  file.read_at(0, bytes.data(), std::ssize(bytes));
  return bytes;
}

}  // namespace

Tokenizer::Tokenizer(const ModelSource& source, const std::optional<fs::path>& template_file)
    : name_(source.name()) {
  Json config = read_if_present(source, "tokenizer_config.json");
  const Json token_map = read_if_present(source, "special_tokens_map.json");
  // The legacy special_tokens_map.json wins only without `added_tokens_decoder`, as in transformers.
  const bool map_wins = !config.contains("added_tokens_decoder");
  for (const Json* file : {map_wins ? &config : &token_map, map_wins ? &token_map : &config}) {
    for (const auto& [role, entry] : file->items()) {
      if (const auto text = token_text(entry); text && role.ends_with("_token"))
        special_tokens_[role] = *text;
    }
  }

  while_reading(name_, [&] {
    read_vocabulary(source, config, map_wins ? token_map : Json(), is_chatml(template_file));
  });
  is_chatml(template_file) ? use_chatml(config) : read_templates(source, config, template_file);
  if (!template_file) read_additional_templates(source);

  turn_opener_ = find_turn_opener();
  if (files_.contains("chat_template.jinja")) config.erase("chat_template");
  if (files_.contains("tokenizer.json")) name_plain_class(config);
  if (!config.empty()) files_["tokenizer_config.json"] = dump_json(config, 2) + "\n";
  if (!token_map.empty()) files_["special_tokens_map.json"] = dump_json(token_map, 2) + "\n";
}

void Tokenizer::read_vocabulary(const ModelSource& source, const Json& config, const Json& token_map,
                                bool adds_chatml) {
  const auto json = source.find("tokenizer.json");
  const auto model = source.find("tokenizer.model");
  if (!json && !model) {
    throw InputError("{} has neither tokenizer.json nor tokenizer.model{}, or set model.tokenizer", name_,
                     source.missing_advice());
  }
  const Json legacy_list = json && config.contains("added_tokens_decoder")
                               ? Json::object()
                               : read_if_present(source, "added_tokens.json");
  if (!legacy_list.empty()) files_["added_tokens.json"] = dump_json(legacy_list, 2) + "\n";
  if (model) files_["tokenizer.model"] = read_bytes(*model);  // Converters need it even beside the JSON.
  if (!json) {
    // These are the defaults of transformers' LlamaTokenizer, the class that reads a tokenizer.model.
    for (const auto& [role, text] :
         {std::pair{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}})
      special_tokens_.emplace(role, text);
  }
  ConfiguredTokens configured = in_json_file(source.folder() / "tokenizer_config.json", [&] {
    return ConfiguredTokens{listed_tokens(config, legacy_list),
                            named_tokens(special_tokens_, config, token_map)};
  });
  if (!json && adds_chatml)
    throw InputError(
        "{} has no tokenizer.json to add ChatML's tokens to; load and save its tokenizer once with "
        "transformers, and name the result in model.tokenizer",
        name_);
  if (!json) {
    vocabulary_ = read_sentencepiece(*model, config, configured);
    return;
  }
  vocabulary_ = read_tokenizer_json(*json, configured);
  files_["tokenizer.json"] = read_text(*json, kMaxTextBytes);
  if (!adds_chatml) return;
  std::vector<std::string> missing;
  std::ranges::copy_if(kChatMlTokens, std::back_inserter(missing),
                       [&](const char* name) { return !vocabulary_->find(name); });
  configured.named.insert(configured.named.end(), kChatMlTokens.begin(), kChatMlTokens.end());
  vocabulary_ = read_tokenizer_json(*json, configured);
  for (const std::string& name : missing) new_tokens_.push_back(vocabulary_->find(name).value_or(0));
}

void Tokenizer::use_chatml(Json& config) {
  auto spec = parse_json<LargeJson>(files_.at("tokenizer.json"));
  LargeJson& listed = spec["added_tokens"];
  // The file gives ids in the order of its list, so it must also list the tokens that only the config named.
  for (const auto& [id, content] : vocabulary_->added_contents) {
    const auto known = std::find_if(listed.begin(), listed.end(),
                                    [&](const LargeJson& each) { return each.at("content") == content; });
    const bool is_chatml_token = std::ranges::count(kChatMlTokens, content) > 0;
    if (known != listed.end() && !is_chatml_token) continue;
    Json entry{{"content", content}, {"single_word", false}, {"lstrip", false},
               {"rstrip", false},    {"normalized", false},  {"special", true}};
    if (const Json& stated = member(member(config, "added_tokens_decoder"), std::to_string(id));
        stated.is_object())
      entry.update(stated);
    if (is_chatml_token) entry["special"] = true;
    if (config.contains("added_tokens_decoder")) config["added_tokens_decoder"][std::to_string(id)] = entry;
    entry["id"] = id;
    if (known == listed.end())
      listed.push_back(LargeJson(entry));
    else
      (*known)["special"] = true;
  }
  files_["tokenizer.json"] = spec.dump();
  if (!new_tokens_.empty()) files_.erase("tokenizer.model");  // It lacks the new tokens.
  const bool starts_with_bos = !vocabulary_->prefix.empty() && vocabulary_->prefix[0] == bos();
  templates_.origin = "the built-in ChatML template";
  templates_.standard = files_["chat_template.jinja"] = fmt::format(
      "{}{}", starts_with_bos ? "{{- bos_token }}\n" : "", embedded_file("lib/data/text/chatml.jinja"));
}

void Tokenizer::read_additional_templates(const ModelSource& source) {
  const fs::path folder = kAdditionalTemplates;
  if (const auto path = source.find(folder / "tool_use.jinja"))
    templates_.for_tools = read_text(*path, kMaxTemplateBytes);
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(source.folder() / folder, absent)) {
    if (path.extension() == ".jinja" && !path.filename().string().starts_with('.'))
      files_[folder / path.filename()] = read_text(path, kMaxTemplateBytes);
  }
}

void Tokenizer::read_templates(const ModelSource& source, const Json& config,
                               const std::optional<fs::path>& template_file) {
  if (const auto path = template_file ? template_file : source.find("chat_template.jinja")) {
    templates_.origin = path->string();
    templates_.standard = files_["chat_template.jinja"] = read_text(*path, kMaxTemplateBytes);
    return;
  }
  templates_.origin = fmt::format("the chat template of {}", name_);
  const Json& stated = member(config, "chat_template");
  if (stated.is_string()) templates_.standard = stated.get<std::string>();
  // Multimodal models may have it only in their processor's file.
  if (const Json own =
          stated.is_null() ? member(read_if_present(source, "chat_template.json"), "chat_template") : Json();
      own.is_string())
    templates_.standard = files_["chat_template.jinja"] = own.get<std::string>();
  if (!stated.is_array()) return;
  in_json_file(source.folder() / "tokenizer_config.json", [&] {
    for (const Json& named : stated) {
      if (named.at("name") == "default") templates_.standard = named.at("template").get<std::string>();
      if (named.at("name") == "tool_use") templates_.for_tools = named.at("template").get<std::string>();
    }
  });
}

Tokens Tokenizer::encode_with_prefix(std::string_view text, std::string_view escape) const {
  Tokens tokens = encode(text, escape);
  const Tokens& prefix = vocabulary_->prefix;
  if (std::ranges::mismatch(prefix, tokens).in1 != prefix.end())
    tokens.insert(tokens.begin(), prefix.begin(), prefix.end());
  return tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token id : tokens) text += vocabulary_->bytes_of(id);
  return text;
}

std::string Tokenizer::decode_turn(std::span<const Token> tokens) const {
  const std::string text = decode(tokens);
  return text.starts_with(' ') && decode(encode("a")) == " a" ? text.substr(1) : text;
}

std::string Tokenizer::find_turn_opener() const {
  const std::string question = "31415926535";
  try {
    const std::string text =
        chat_template(0).render(Json::array({Json{{"role", "user"}, {"content", question}}}), true);
    const size_t at = text.rfind(question);
    return at == std::string::npos ? ""
                                   : std::string(trim(std::string_view(text).substr(at + question.size())));
  } catch (const InputError&) {
    return "";  // Conversations will tell what is wrong with the template.
  }
}

bool Tokenizer::is_rendered(std::string_view text) const {
  constexpr size_t kLongestToken = 64;
  const std::string_view start = trim_start(text).substr(0, kLongestToken);
  // The first spelling that is whole must be the one that the text starts with.
  if (special_tokens().occur_in(start)) {
    size_t end = 1;
    while (!special_tokens().occur_in(start.substr(0, end))) ++end;
    if (!special_tokens().occur_in(start.substr(1, end - 1))) return true;
  }
  return !turn_opener_.empty() && trim_end(text).ends_with(turn_opener_);
}

void Tokenizer::set_template_defaults(const Json& arguments) {
  if (arguments.empty()) return;
  std::string defaults;
  for (const auto& [name, value] : arguments.items())
    defaults += fmt::format("{{%- if {0} is not defined %}}{{%- set {0} = {1} %}}{{%- endif %}}\n", name,
                            jinja_literal(value));
  // The empty expression keeps Jinja from trimming a newline that the template starts with.
  defaults += "{{- '' }}";
  files_["chat_template.jinja"] = *(templates_.standard = defaults + templates_.standard.value_or(""));
  if (templates_.for_tools)
    files_[fs::path(kAdditionalTemplates) / "tool_use.jinja"] =
        *(templates_.for_tools = defaults + *templates_.for_tools);
  if (const auto stored = files_.find("tokenizer_config.json"); stored != files_.end()) {
    Json config = parse_json(stored->second);
    config.erase("chat_template");
    stored->second = dump_json(config, 2) + "\n";
  }
  turn_opener_ = find_turn_opener();
}

std::optional<Token> Tokenizer::special_id(const std::string& role) const {
  const auto text = token_text(member(special_tokens_, role));
  return text ? vocabulary_->find(*text) : std::nullopt;
}

std::optional<Token> Tokenizer::end_of_turn() const {
  const std::string reply = "31415926535";
  const Json turns{{{"role", "user"}, {"content", "Hello"}}, {{"role", "assistant"}, {"content", reply}}};
  try {
    const std::string text = chat_template(0).render(turns, false);
    const size_t at = text.rfind(reply);
    Tokens ending = at == std::string::npos ? Tokens() : encode(text.substr(at + reply.size()));
    std::erase_if(ending, [&](Token id) { return trim(vocabulary_->bytes_of(id)).empty(); });
    const auto last =
        std::find_if(ending.rbegin(), ending.rend(), [&](Token id) { return vocabulary_->is_added(id); });
    return last != ending.rend() ? std::optional(*last) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // Rows of text need no template, and conversations will tell what is wrong with it.
  }
}

Tokens Tokenizer::answer_endings() const {
  Tokens endings;
  for (const auto id : {eos(), end_of_turn()}) {
    if (id && std::ranges::count(endings, *id) == 0) endings.push_back(*id);
  }
  return endings;
}

ChatTemplate Tokenizer::chat_template(std::time_t now) const {
  if (!templates_.standard) {
    throw InputError(
        "the rows are conversations, but {} has no chat template; set model.chat_template=chatml, or name a "
        "file there",
        name_);
  }
  return {templates_, special_tokens_, now};
}

}  // namespace prefopt
