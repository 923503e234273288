#include "data/text/chat_template.h"

#include "base/random.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

std::string render(const std::string& source, const Json& messages = Json::array()) {
  constexpr std::time_t kMidJune2001 = 992'600'000;
  return ChatTemplate({"chat.jinja", source, std::nullopt}, {{"bos_token", "<|im_start|>"}}, kMidJune2001)
      .render(messages, false);
}

std::string repeated(std::string_view text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

TEST_CASE("templates render as in transformers") {
  const Json recorded = read_json_object("tests/fixtures/renders.json");
  for (const Json& expected : recorded["cases"]) {
    CAPTURE(expected["template"].get<std::string>());
    CHECK(render(expected["template"], recorded["messages"]) == expected["text"].get<std::string>());
  }
}

TEST_CASE("the date is the run's") { CHECK(render("{{ strftime_now('%b %Y') }}") == "Jun 2001"); }

TEST_CASE("a user's text is never a template") {
  CHECK(render("{{ messages[0].content }}", Json::parse(R"([{"content": "{{ 1 + 1 }}"}])")) == "{{ 1 + 1 }}");
}

TEST_CASE("a template that is wrong, unsupported or unbounded is refused with its line") {
  const auto [source, message] = GENERATE(table<std::string, std::string>({
      {"a\n{% include 'other' %}", "chat.jinja: line 2: the tag \"include\""},
      {"\n\n{{ 1|wordwrap }}", "line 3: the filter \"wordwrap\""},
      {"{{ 'a'.zfill(3) }}", "method \"zfill\""},
      {"{{ open('file') }}", "function \"open\""},
      {"{{ raise_exception('roles must alternate') }}", "roles must alternate"},
      {"{{ absent.role }}", "the undefined \"absent\""},
      {"{{ 'a' + 1 }}", "cannot apply +"},
      {"{{ 1 // 0 }}", "division by zero"},
      {"{{ 9 ** 99 }}", "63 bits"},
      {"{% if true %}", "has no endif"},
      {"{{ 'a }}", "never closed"},
      {"{% break %}", "\"break\""},
      {"{{ 'a' * 10**12 }}", "limit"},
      {"{{ range(10**9) }}", "limit"},
      {"{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "steps"},
      {"{{ range(99999)|select('in', range(99999))|list }}", "steps"},
      {"{{ range(99999)|map('default', 'a' * 10**7)|list }}", "steps"},
      {"{{ ('a' * 10**6).strip('b' * 10**6 ~ 'a') }}", "steps"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested deeper"},
      {"{% macro f() %}{{ f()" + repeated("|trim", 190) + " }}{% endmacro %}{{ f() }}", "nested deeper"},
      {"{% set n = namespace(x='a') %}{% for i in range(99) %}{% set n.x = n.x ~ n.x %}{% endfor %}",
       "limit"},
      {"{% set n = namespace(x=1) %}{% for i in range(999) %}{% set n.x = [n.x] %}{% endfor %}",
       "nested deeper"},
      {"{% set n = namespace() %}{% set n.x = n %}", "namespace inside"},
      {"{{ " + repeated("(", 100'000) + " }}", "nested deeper"},
      {"{{ 1" + repeated("+1", 100'000) + " }}", "longer than the limit"},
      {repeated("{% if 1 %}", 10'000), "nested deeper"},
  }));
  CHECK_THAT(refusal([&] { render(source); }), ContainsSubstring(message));
}

TEST_CASE("a damaged template renders or is refused, and nothing else") {
  const Json recorded = read_json_object("tests/fixtures/renders.json");
  Random random(2, 0);
  int refused = 0;
  constexpr int kRounds = 3000;
  for (int round = 0; round < kRounds; ++round) {
    std::string source = recorded["cases"][random.below(recorded["cases"].size())]["template"];
    const std::string piece = source.substr(random.below(source.size()), random.below(6));
    source.replace(random.below(source.size()), random.below(6), piece);
    try {
      render(source, recorded["messages"]);
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
  CHECK(refused < kRounds);
}

}  // namespace
}  // namespace prefopt::test
