#include "text/tokenizer.h"

#include <algorithm>
#include <charconv>

#include "base/text_file.h"
#include "text/bpe.h"

namespace prefopt {
namespace {

constexpr size_t kMaxTextBytes = size_t{256} << 20;
constexpr size_t kMaxTemplateBytes = size_t{1} << 20;

Json read_if_present(const ModelSource& source, const std::string& name) {
  const auto path = source.find(name);
  return path ? read_json_object(*path) : Json::object();
}

/// A special token is written as its text, or as an object that holds it.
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
  return tokens;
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
  // As in transformers, the map is a legacy file that wins only over a config from before
  // `added_tokens_decoder`.
  const bool map_wins = !config.contains("added_tokens_decoder");
  for (const Json* file : {map_wins ? &config : &token_map, map_wins ? &token_map : &config}) {
    for (const auto& [role, entry] : file->items()) {
      if (const auto text = token_text(entry); text && role.ends_with("_token"))
        special_tokens_[role] = *text;
    }
  }

  if (const auto path = source.find("tokenizer.json")) {
    vocabulary_ = read_tokenizer_json(*path);
    files_["tokenizer.json"] = read_text(*path, kMaxTextBytes);
    if (const auto model = source.find("tokenizer.model"))
      files_["tokenizer.model"] = read_bytes(*model);  // for converters
  } else if (const auto model = source.find("tokenizer.model")) {
    const Json legacy_list = read_if_present(source, "added_tokens.json");
    // Those of transformers' LlamaTokenizer, the class that reads such a file.
    for (const auto& [role, text] :
         {std::pair{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}) {
      special_tokens_.emplace(role, text);
    }
    std::vector<std::string> special;
    for (const Json& text : special_tokens_) special.push_back(text.get<std::string>());
    for (const Json& entry : member(config, "additional_special_tokens"))
      special.push_back(token_text(entry).value_or(""));
    const auto added = in_json_file(source.folder() / "tokenizer_config.json",
                                    [&] { return listed_tokens(config, legacy_list); });
    vocabulary_ = read_sentencepiece(*model, config, added, special);
    files_["tokenizer.model"] = read_bytes(*model);
    if (!legacy_list.empty()) files_["added_tokens.json"] = dump_json(legacy_list, 2) + "\n";
  } else {
    throw InputError("{} has neither tokenizer.json nor tokenizer.model{}, or set model.tokenizer", name_,
                     source.missing_advice());
  }

  read_templates(source, config, template_file);
  if (files_.contains("chat_template.jinja")) config.erase("chat_template");
  if (!config.empty()) files_["tokenizer_config.json"] = dump_json(config, 2) + "\n";
  if (!token_map.empty()) files_["special_tokens_map.json"] = dump_json(token_map, 2) + "\n";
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
  if (!stated.is_array()) return;
  in_json_file(source.folder() / "tokenizer_config.json", [&] {
    for (const Json& named : stated) {
      if (named.at("name") == "default") templates_.standard = named.at("template").get<std::string>();
      if (named.at("name") == "tool_use") templates_.for_tools = named.at("template").get<std::string>();
    }
  });
}

Tokens Tokenizer::encode_with_prefix(std::string_view text) const {
  Tokens tokens = encode(text);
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

std::optional<Token> Tokenizer::special_id(const std::string& role) const {
  const auto text = token_text(member(special_tokens_, role));
  return text ? vocabulary_->find(*text) : std::nullopt;
}

ChatTemplate Tokenizer::chat_template(std::time_t now) const {
  if (!templates_.standard) {
    throw InputError(
        "the rows are conversations, but {} has no chat template; name one in model.chat_template", name_);
  }
  return {templates_, special_tokens_, now};
}

}  // namespace prefopt
