// The rule that all of a conversation is in its render, and that only the assistant's tokens are scored.

#include <fmt/ranges.h>

#include <regex>

#include "base/console/progress.h"
#include "base/random.h"
#include "support/loaded.h"
#include "support/templates.h"

namespace prefopt::test {
namespace {

Strings all_turns() { return {"objective.algo=sft", "data.train_on=all"}; }

TEST_CASE("each tool's notation of a call gives one render, whose results are not scored") {
  const std::string turns = GENERATE(
      R"({"role": "assistant", "content": null, "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"x": 1, "y": null}}}]}, {"role": "tool", "content": "7", "tool_calls": null})",
      R"({"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": "{\"x\": 1}"}}]}, {"role": "Tool", "content": 7})",
      R"({"role": "assistant", "function_call": {"name": "f", "arguments": "{\"x\": 1}"}}, {"role": "function", "name": "f", "content": "7"})",
      R"({"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"}, {"from": "observation", "value": "7"})",
      R"({"role": "tool_call", "content": "{\"name\": \"f\", \"arguments\": \"{\\\"x\\\": 1}\"}"}, {"role": "tool_response", "content": "7"})",
      R"({"role": "assistant", "content": [{"type": "tool_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"}]}, {"role": "environment", "content": "7"})",
      R"({"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"x": 1}}}]}, {"parts": [{"functionResponse": {"name": "f", "response": 7}}]})");
  const Templated model;
  CHECK(Loaded(R"({"prompt": [U(q)], "chosen": [)" + turns + R"(, A(yes)], "rejected": "no"})", {},
               model.folder)
            .marked() == Strings{"<user\nq><assistant\n⟦f{\"x\": 1}>⟧<tool\n7><assistant\n⟦yes>⟧",
                                 "<user\nq><assistant\n⟦no>⟧"});
}

constexpr const char* kCallRow =
    R"({"prompt": [U(q)], "chosen": {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}, "rejected": "no", "tools": [{"name": "f", "gone": null}]})";

TEST_CASE("a template gets calls in the form that it prints") {
  const Templated model(
      "{% for m in messages %}{% if m.content is none %}{{ '@' + m.tool_calls[0].function.name + "
      "m.tool_calls[0].function.arguments }}{% else %}{{ m.content }}{% endif %};{% endfor %}");
  CHECK(Loaded(kCallRow, {"data.ignore_columns=[tools]"}, model.folder).marked()[0] == "q;⟦@f{\"x\": 1};⟧");
  CHECK_THAT(refusal([&] { const Loaded loaded(kCallRow, {}, model.folder); }),
             ContainsSubstring("the chat template prints no tools"));
  CHECK(Loaded(kCallRow, {}, Templated().folder).text()[0].starts_with(R"([{"name": "f"}])"));
}

TEST_CASE("a template that drops a call, a turn or reasoning stops the run") {
  CHECK_THAT(refusal([] { const Loaded loaded(kCallRow); }),
             ContainsSubstring(":1: the chat template prints no tool calls"));
  CHECK_THAT(
      refusal([] {
        const Loaded loaded(
            R"({"prompt": [U(q)], "chosen": {"role": "assistant", "content": "a", "thinking": "t"}, "rejected": "b"})");
      }),
      ContainsSubstring("drops the reasoning of message 2; write it into the content"));
  const Templated model("{% for m in messages if m.role != 'system' %}{{ m.content }};{% endfor %}");
  CHECK_THAT(refusal([&] {
               const Loaded loaded(R"({"prompt": [S(q), U(q)], "chosen": "a", "rejected": "b"})", {},
                                   model.folder);
             }),
             ContainsSubstring(R"(drops the text of message 1, whose role is "system")"));
}

TEST_CASE("reasoning that a template strips from the answer is trained on") {
  const Templated model(
      "{% for m in messages %}{{ m.role[0] }}:{{ m.content.split('</think>')[-1] }};{% endfor %}{{ "
      "'a:<think>' if add_generation_prompt }}");
  const Loaded loaded(
      R"({"prompt": [U(p), A(<think>old</think>o), U(q)], "chosen": "<think>so</think>yes", "rejected": "<think>hm</think>no"})",
      {}, model.folder);
  CHECK(loaded.marked()[0] == "u:p;a:o;u:q;a:<think>⟦so</think>yes;⟧");
  CHECK(loaded.counts().rows_with(Note::earlier_reasoning) == std::vector<int64_t>{1});
}

TEST_CASE("a prompt that ends in the assistant's turn is continued") {
  CHECK(Loaded(R"({"prompt": [U(q), A(It is)], "chosen": [A( so)], "rejected": " not"})").marked() ==
        Strings{"<user\nq><assistant\nIt is⟦ so>⟧", "<user\nq><assistant\nIt is⟦ not>⟧"});
}

TEST_CASE("SFT scores the last turn that has a weight, or all of them") {
  const std::string row =
      R"({"messages": [U(p), {"role": "assistant", "content": "a", "weight": 0.5}, U(q), A(b), U(r), {"role": "assistant", "content": "c", "weight": 0}, U(s)]})";
  const Loaded last(row, {"objective.algo=sft", "data.train_on=last"});
  CHECK(last.marked() == Strings{"<user\np><assistant\na><user\nq><assistant\n⟦b>⟧"});
  CHECK(last.counts().noted.size() == 2);
  const Loaded all(row, all_turns());
  CHECK(all.marked() == Strings{"<user\np><assistant\n⟦a>⟧<user\nq><assistant\n⟦b>⟧"});
  CHECK(all.data.train[0].answers[0].weights.front() == 0.5);
  CHECK(all.data.train[0].answers[0].weights.back() == 1);
}

TEST_CASE("each turn is scored in the context in which it would be generated") {
  const Loaded loaded(R"({"messages": [U(p), A(x</think>a), U(q), A(b), U(r), A(z</think>c)]})", all_turns(),
                      Templated().folder);
  CHECK(loaded.marked() ==
        Strings{"<user\np><assistant\n⟦x</think>a>⟧",
                "<user\np><assistant\na><user\nq><assistant\n⟦b>⟧<user\nr><assistant\n⟦z</think>c>⟧"});
  CHECK(loaded.data.train[0].whole_answers().size() == 1);
}

TEST_CASE(
    "a long chat loses its oldest turns first, then text if that is asked for, and keeps its system prompt "
    "and frame") {
  const std::string row =
      R"({"prompt": [S(Be brief.), U(one), A(1), U(two), A(2), U(the last of these three questions)], "chosen": "a", "rejected": "b"})";
  const auto whole = Loaded(row).data.train[0].longest_text();
  Strings prompts;
  for (int64_t length = whole; length > 2; --length) {
    try {
      const Loaded loaded(row, {fmt::format("data.max_prompt_length={}", length)});
      CHECK(std::ssize(loaded.data.train[0].prompt) <= length);
      const std::string prompt = loaded.text()[0];
      REQUIRE((prompt.starts_with("<system\nBe brief.><user\n") && prompt.ends_with("><assistant\n")));
      const std::string middle = prompt.substr(24, prompt.size() - 36);
      if (prompts.empty() || prompts.back() != middle) prompts.push_back(middle);
    } catch (const InputError& error) {
      CHECK_THAT(error.what(), ContainsSubstring("raise data.max_length"));
    }
  }
  REQUIRE(prompts.size() > 5);
  CHECK(prompts[1].starts_with("two>"));
  CHECK(prompts[2] == "the last of these three questions");
  for (const std::string& end : std::span(prompts).subspan(3))
    CHECK((end.empty() || prompts[2].ends_with(" " + end)));
}

TEST_CASE("a long run of tool calls keeps the user's question and the latest result") {
  const std::string row =
      R"({"prompt": [U(q), A(first), {"role": "tool", "content": "1"}, A(second), {"role": "tool", "content": "2"}], "chosen": "a", "rejected": "b"})";
  const auto length = Loaded(row).data.train[0].longest_text() - 1;
  CHECK(Loaded(row, {fmt::format("data.max_length={}", length)}).text()[0] ==
        "<user\nq><assistant\nsecond><tool\n2><assistant\n");
}

TEST_CASE("under any template, a chat is refused or whole, and only the assistant is scored") {
  Random random(17, 1);
  const auto one_of = [&](const Strings& choices) { return choices[random.below(choices.size())]; };
  std::array<int, 2> outcomes{};
  for (int round = 0; round < 120; ++round) {
    const std::string source =
        "{% for m in messages" + one_of({"", "", " if m.role != 'tool'", " if m.role != 'system'"}) +
        " %}<|im_start|>{{ m.role }}\n" +
        one_of({"", "{{ m.reasoning_content or '' }}", "{{ m.reasoning_content or '' if loop.last }}",
                "{{ '#' if loop.last and m.role == 'user' }}{{ m.thinking or '' }}"}) +
        one_of({"{{ m.content }}", "{{ m.content|trim|tojson }}", "{{ m.content.split('</think>')[-1] }}"}) +
        one_of({"", "{{ m.tool_calls|tojson if m.tool_calls }}", "{{ m.tool_calls|tojson if m.tool_calls }}",
                "{{ m.tool_calls[0].function.name if m.tool_calls }}"}) +
        "<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt else " +
        one_of({"''", "'$'"}) + " }}";
    Strings given;
    Strings written;
    const auto word = [&](Strings& words) {
      return words.emplace_back(fmt::format("w{}x", given.size() + written.size()));
    };
    Json messages = Json::array();
    if (random.below(3) == 0)
      messages.push_back({{"role", one_of({"system", "Developer"})}, {"content", word(given)}});
    for (uint64_t turns = 1 + random.below(3); turns > 0; --turns) {
      messages.push_back({{"role", "user"}, {"content", word(given)}});
      if (random.below(4) == 0) {
        messages.push_back(
            {{"role", "assistant"},
             {"tool_calls", {{{"name", word(written)}, {"arguments", {{"x", word(written)}}}}}}});
        messages.push_back({{"role", "tool"}, {"content", word(given)}});
      }
      messages.push_back({{"role", "assistant"},
                          {"content", (random.below(4) == 0 ? "<think>" + word(written) + "</think>" : "") +
                                          word(written)}});
      if (random.below(6) == 0) messages.back()["reasoning_content"] = word(written);
    }
    CAPTURE(source, messages.dump());
    try {
      const std::string text = fmt::to_string(fmt::join(
          Loaded(Json{{"messages", messages}}.dump(), all_turns(), Templated(source).folder).marked(), "\n"));
      const std::string scored = std::regex_replace("⟧" + text + "⟦", std::regex("⟧[\\s\\S]*?⟦"), " ");
      CAPTURE(text, scored);
      for (const std::string& each : given)
        CHECK((text.find(each) != std::string::npos && scored.find(each) == std::string::npos));
      for (const std::string& each : written)
        CHECK((scored.find(each) != std::string::npos && scored.find(each) == scored.rfind(each)));
      ++outcomes[0];
    } catch (const InputError& error) {
      CHECK_THAT(error.what(),
                 ContainsSubstring("the chat template") && ContainsSubstring("model.chat_template"));
      ++outcomes[1];
    }
  }
  CHECK(std::ranges::min(outcomes) > 20);
}

TEST_CASE("reasoning goes to the key that a template reads, whatever its prose says") {
  const Templated model(
      "{# Shows reasoning first. #}{% for m in messages %}{{ m.thinking or '' }}{{ m.content }};{% endfor "
      "%}");
  CHECK(Loaded(R"({"messages": [U(q), {"role": "assistant", "content": "a", "reasoning_content": "hm "}]})",
               {"objective.algo=sft"}, model.folder)
            .marked() == Strings{"q;⟦hm a;⟧"});
}

}  // namespace
}  // namespace prefopt::test
