#include "text/tokenizer.h"

#include "base/random.h"
#include "base/unicode.h"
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

}  // namespace
}  // namespace prefopt::test
