#include "data/text/tokenizer.h"

#include "base/random.h"
#include "base/text/unicode.h"
#include "data/text/tokenizers/normalizer.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

Tokenizer open(const std::string& folder) { return Tokenizer(ModelSource(folder, "main", {})); }

TEST_CASE("ids equal those of the tokenizers and sentencepiece libraries") {
  std::map<std::string, Tokenizer> tokenizers;
  for (const Json& expected : json_lines(contents("tests/fixtures/token-ids.jsonl"))) {
    const std::string name = expected["tokenizer"];
    const std::string text = expected["text"];
    if (!tokenizers.contains(name)) tokenizers.emplace(name, open("tests/fixtures/tokenizers/" + name));
    Tokens ids = expected["ids"];
    if (name != "digits" && text.starts_with("<s>")) ids.erase(ids.begin());  // The library doubles the BOS.
    CAPTURE(name, text);
    CHECK(tokenizers.at(name).encode_with_prefix(text) == ids);
  }
  CHECK(tokenizers.size() == 7);
}

TEST_CASE("any text survives a byte-level round trip") {
  const Tokenizer tokenizer = open(kTinyModel);
  Random random(1, 0);
  for (int round = 0; round < 200; ++round) {
    std::string text;
    for (uint64_t left = random.below(30); left > 0; --left)
      append_utf8(text, random.below(left % 3 == 0 ? 0xD000 : 0x80));
    REQUIRE(tokenizer.decode(tokenizer.encode(text)) == text);
  }
}

TEST_CASE("a megabyte that is one word merges without a quadratic cost") {
  const Tokenizer tokenizer = open("tests/fixtures/tokenizers/prepend");
  std::string text;
  while (text.size() < 1'000'000) text += "the answer is ";
  CHECK(tokenizer.decode(tokenizer.encode(text)) == " " + text);
}

TEST_CASE("sentencepiece splits special tokens out, and spaces only the start") {
  const Tokenizer tokenizer = open("tests/fixtures/tokenizers/sentencepiece");
  const Tokens ids = tokenizer.encode("the</s>the");
  CHECK(std::ranges::count(ids, tokenizer.eos()) == 1);
  CHECK(tokenizer.decode(ids) == " the</s>the");
}

TEST_CASE("texts that share their parts get the ids that each gets alone") {
  const std::string name = GENERATE("split", "metaspace", "prepend", "gemma", "sentencepiece");
  const Tokenizer tokenizer = open("tests/fixtures/tokenizers/" + name);
  const Token eos = tokenizer.eos().value_or(-1);
  const std::array<std::string, 5> pieces{tokenizer.decode({&eos, 1}), "the", " answer", " ", "\n"};
  Random random(2, 0);
  EncodedParts known;
  for (int round = 0; round < 200; ++round) {
    std::string text;
    for (uint64_t left = random.below(6); left > 0; --left) text += pieces.at(random.below(pieces.size()));
    CAPTURE(name, text);
    REQUIRE(tokenizer.encode(text, "", known) == tokenizer.encode(text));
  }
}

TEST_CASE("a component that is not implemented is refused by name") {
  const auto [change, message] = GENERATE(table<std::string, std::string>({
      {R"({"normalizer": {"type": "Precompiled"}})", "normalizer Precompiled"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre-tokenizer Whitespace"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "post-processor BertProcessing"},
      {R"({"model": {"type": "Unigram"}})", "model Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"merges": ["no such"]}})", "not in the vocabulary"},
      {R"({"model": {"vocab": {"a": -1}}})", "token id -1"},
      {R"({"model": {"vocab": {"a": 2e102}}})", "token id 2e+102"},
      {R"({"added_tokens": [3]})", "unexpected content"},
  }));
  const Scratch scratch;
  Json spec = read_json_object(fs::path(kTinyModel) / "tokenizer.json");
  spec.merge_patch(Json::parse(change));
  scratch.write("tokenizer.json", spec.dump());
  CHECK_THAT(refusal([&] { open(scratch.path()); }),
             ContainsSubstring("tokenizer.json: ") && ContainsSubstring(message));
}

TEST_CASE("a template's file wins over the config's, whose list has one for tools") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  scratch.write("model/tokenizer_config.json", R"({"eos_token": {"content": "</s>"}, "chat_template": [
      {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain{{ eos_token }}"}]})");
  const auto render = [&](const Json& variables) {
    return open(model).chat_template(0).render(Json::array(), false, variables);
  };
  CHECK(render(Json::object()).empty());
  fs::remove(fs::path(model) / "chat_template.jinja");
  CHECK(render(Json::object()) == "plain</s>");
  CHECK(render({{"tools", {1}}}) == "tools");
}

/// The tiny model's tokenizer, with changes to two of its files.
Tokenizer open_changed(const Scratch& scratch, const std::string& of_config,
                       const Json& of_tokenizer = Json::object()) {
  const std::string folder = scratch.copy_model("model");
  for (const auto& [name, change] : {std::pair{"model/tokenizer_config.json", Json::parse(of_config)},
                                     {"model/tokenizer.json", of_tokenizer}}) {
    Json content = read_json_object(scratch.path(name));
    content.merge_patch(change);
    scratch.write(name, content.dump());
  }
  return open(folder);
}

TEST_CASE("tokens that only the config has take the next ids, as in transformers") {
  const Tokenizer tokenizer =
      open_changed(Scratch(), R"({"additional_special_tokens": ["<tool>"], "pad_token": "<pad>",
      "added_tokens_decoder": {"501": {"content": "</think>", "lstrip": true}, "500": {"content": "<think>"}}})");
  CHECK(tokenizer.encode("<think>  </think><pad><tool>") == Tokens{500, 501, 502, 503});
  CHECK(tokenizer.decode(Tokens{501}) == "</think>");
}

TEST_CASE("the saved config has transformers take tokenizer.json as it is written") {
  const Tokenizer tokenizer = open_changed(Scratch(), R"({"tokenizer_class": "LlamaTokenizer"})");
  const Json saved = Json::parse(tokenizer.files().at("tokenizer_config.json"));
  CHECK(saved["tokenizer_class"] == "PreTrainedTokenizerFast");
  CHECK(saved["model_input_names"] == Json::array({"input_ids", "attention_mask"}));
  CHECK(saved["padding_side"] == "left");
}

TEST_CASE("the template for tools may lie in additional_chat_templates, and is saved") {
  const Scratch scratch;
  const std::string model = scratch.copy_model("model");
  scratch.write("model/additional_chat_templates/tool_use.jinja", "tools");
  CHECK(open(model).chat_template(0).render(Json::array(), false, {{"tools", {1}}}) == "tools");
  CHECK(open(model).files().at("additional_chat_templates/tool_use.jinja") == "tools");
}

TEST_CASE("the end of a turn is the template's, whatever the EOS") {
  const Scratch scratch;
  CHECK(open_changed(scratch, R"({"eos_token": "</s>"})").answer_endings() == Tokens{1, 3});
  scratch.write("model/chat_template.jinja",
                GENERATE("{% for m in messages %}{{ m.content }}\n###{% endfor %}", "{% broken"));
  CHECK_FALSE(open(scratch.path("model")).end_of_turn());
}

TEST_CASE("an escaped special token stays text in every kind of tokenizer") {
  const std::string name = GENERATE("split", "metaspace", "prepend", "gemma", "sentencepiece");
  const Tokenizer tokenizer = open("tests/fixtures/tokenizers/" + name);
  const Token eos = tokenizer.eos().value_or(-1);
  const std::string text = "the 9" + tokenizer.decode({&eos, 1}) + " end";
  const Tokens ids = tokenizer.encode(tokenizer.special_tokens().escaped(text, "9012"), "9012");
  CHECK(std::ranges::count(tokenizer.encode(text), eos) == 1);
  CHECK(std::ranges::count(ids, eos) == 0);
  // One of these small vocabularies has no pieces for the brackets.
  CHECK((trim(tokenizer.decode(ids)) == text || trim(tokenizer.decode(ids)) == "the 9<unk>s<unk> end"));
}

TEST_CASE("a tokenizer that would take for ever is refused") {
  const Json doubling{{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aa"}};
  const auto sequence = [&](size_t count) {
    return Json{{"normalizer", {{"type", "Sequence"}, {"normalizers", Json(count, doubling)}}}};
  };
  const Json backtracking{
      {"pre_tokenizer",
       {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", "(a|aa){1,18}[bc]|."}}}}}};
  const auto [change, message] =
      GENERATE_REF(table<Json, std::string>({{sequence(40), "longer than the limit"},
                                             {sequence(100), "limit of 64"},
                                             {backtracking, "more than the limit"}}));
  CHECK_THAT(refusal([&] { (void)open_changed(Scratch(), "{}", change).encode(std::string(100'000, 'a')); }),
             ContainsSubstring(message));
}

TEST_CASE("the normal forms are Unicode's, also on a million combining marks") {
  const auto normal = [](const char* form, const std::string& text) {
    return Normalizer(LargeJson{{"type", form}})(text);
  };
  // The examples of Unicode's annex 15.
  CHECK(normal("NFC", "\u1E0B\u0323 \u212B \u1100\u1161") == "\u1E0D\u0307 \u00C5 \uAC00");
  CHECK(normal("NFD", "\u1E69") == "s\u0323\u0307");
  CHECK(normal("NFKC", "\u1E9B\u0323 \uFB01") == "\u1E69 fi");
  std::string mixed, below, above;
  for (int count = 0; count < 500'000; ++count) {
    mixed += "\u0307\u0323";
    below += "\u0323";
    above += "\u0307";
  }
  CHECK((normal("NFC", "q" + mixed) == "q" + below + above));
}

}  // namespace
}  // namespace prefopt::test
