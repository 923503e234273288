#include "data/readers/records.h"

#include "base/random.h"
#include "support/loaded.h"

namespace prefopt::test {
namespace {

std::vector<Tokens> tokens_in(const std::string& name, const std::string& content) {
  return all_tokens(load_tiny({"data.train=" + Scratch().write(name, content)}).train);
}

std::string utf16(const std::string& text) {
  std::string bytes = "\xFF\xFE";
  for (const std::string_view character : split_characters(text)) {
    const char32_t code = first_character(character).code;
    bytes += {static_cast<char>(code), static_cast<char>(code >> 8)};
  }
  return bytes;
}

constexpr const char* kClean = R"({"prompt": "Say \"é\",\nplease;", "chosen": "1.50", "rejected": "007"}
{"prompt": "Q", "chosen": " a", "rejected": ""}
)";

TEST_CASE("files as people save them give the same tokens as a clean one") {
  const auto [name, content] = GENERATE(table<std::string, std::string>({
      {"lines.json", kClean},
      {"number.jsonl", replace_all(kClean, "\"1.50\"", "1.50")},
      {"array.jsonl", "[" + replace_all(kClean, "}\n{", "},{") + "]"},
      {"pretty.json",
       "\n[\n  " + replace_all(replace_all(kClean, "}\n{", "},\n{"), "\", \"", "\",\n    \"") + "]\n"},
      {"objects.json", replace_all(kClean, "{", "{\n")},
      {"rows.csv", "prompt,chosen,rejected\n\"Say \"\"é\"\",\nplease;\",1.50,007\nQ, a,\n"},
      {"rows.txt",
       "Pairs, chosen, in May\n\n,,\n Prompt ;id;CHOSEN ;Rejected;\n\"Say "
       "\"\"é\"\",\nplease;\";1;1.50;007;\n;;;;\n\nQ;2; a;;"},
      {"rows.tsv", "\tprompt\tchosen\trejected\n0\t\"Say \"\"é\"\",\nplease;\"\t1.50\t007\n1\tQ\t a\t\n"},
      {"padded.csv",
       "sep=,\n\"prompt\", \"chosen\", \"rejected\"\n\"Say \"\"é\"\",\nplease;\", 1.50, \"007\"\nQ, \" a\", "
       "\n"},
      {"joined.csv",
       "prompt|chosen|rejected\n\"Say \"\"é\"\",\nplease;\"|1.50|007\nPrompt|Chosen|Rejected\nQ| a|\n"},
  }));
  CAPTURE(name);
  const std::vector<Tokens> clean = tokens_in("clean.jsonl", kClean);
  REQUIRE(clean.size() == 6);
  const std::string windows = replace_all(content, "\n", "\r\n");
  for (const std::string& saved :
       {content, "\xEF\xBB\xBF" + windows, utf16(windows), replace_all(content, "\n", "\r")})
    CHECK(tokens_in(name, saved) == clean);
  CHECK(all_tokens(load_tiny({"data.train=" + Scratch().write_gzip(name + ".gz", content)}).train) == clean);
}

TEST_CASE("a table's cell may hold messages or ids as JSON") {
  CHECK(tokens_in("rows.csv",
                  "prompt,chosen,rejected\n\"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": 4}]\",a,[1]") ==
        tokens_in("rows.jsonl",
                  R"({"prompt": [{"role": "user", "content": "4"}], "chosen": "a", "rejected": "[1]"})"));
  CHECK(tokens_in(
            "rows.csv",
            "prompt,chosen,rejected\nQ,\"{\"\"role\"\": \"\"admin\"\", \"\"content\"\": \"\"x\"\"}\",b") ==
        tokens_in(
            "rows.jsonl",
            R"({"prompt": "Q", "chosen": "{\"role\": \"admin\", \"content\": \"x\"}", "rejected": "b"})"));
  CHECK(tokens_in("ids.csv", "prompt_ids;chosen_ids;rejected_ids\n[5, 6];[7];[8]") ==
        std::vector<Tokens>{{5, 6}, {7}, {8}});
}

TEST_CASE("a file that is ambiguous or broken is refused with its place and cause") {
  const std::string header = "prompt,chosen,rejected\n";
  const auto [name, content, message] = GENERATE_REF(table<std::string, std::string, std::string>({
      {"a.csv", header + "\"two\nlines\",a,b\nWell, yes,a,b",
       ":4: the row has 4 cells and the header 3; quote each"},
      {"a.csv", header + "Q,a", ":2: the row has 2 cells"},
      {"a.csv", header + "\"Hi\" he said,a,b", ":2: cell 1 goes on after its closing quote"},
      {"a.csv", header + "Q,a,b\nQ,\"a,b\nQ,a,b", ":3: a quote is not closed"},
      {"a.csv", header + "caf\xE9,a,b", ":2: not valid UTF-8"},
      {"a.csv", header + "\"[{'role': 'user', 'content': 'q'}]\",a,b",
       ":2: column \"prompt\": these are messages as Python prints"},
      {"a.csv", "Title\nq;better;worse\n1,2,3,4,5;a;b",
       ": the first 20 lines have no header that prefopt knows: no column \"chosen\" (found: q, better, "
       "worse)"},
      {"a.csv", header + "Q,a,b\nprompt,rejected,chosen\nQ,b,a",
       ":3: the header comes again with its columns in another order"},
      {"a.tsv", "prompt\tchosen\trejected\nQ\t\"a\tb\nQ\t5\"\tb", ":2: a quote joins the lines up to 3"},
      {"a.csv", "prompt,chosen,chosen\n", ":1: two columns are called \"chosen\""},
      {"a.csv", "prompt,Chosen,CHOSEN,rejected\nQ,a,b,c", ":2: both \"Chosen\" and \"CHOSEN\""},
      {"a.json", "[\n" + replace_all(kClean, "\n", "") + "]", ":2: expected one comma"},
      {"a.json",
       R"([{"prompt": "Q", "chosen": "a", "rejected": "b"}, {"prompt": "Q", "chosen": true, "rejected": "b"}])",
       ":1: row 2: column \"chosen\": found true"},
      {"a.json", R"([{"prompt": "Q", "chosen": "a", "rejected": "b"})", ":1: the file is cut off"},
      {"a.json", "[{\"a\": " + std::string(100, '[') + std::string(100, ']') + "}]",
       ":1: row 1: nested deeper than the limit of 64"},
      {"a.json", "```json\n[]", ":1: not valid JSON (it starts with a Markdown fence)"},
      {"a.jsonl", "# pairs", ":1: not valid JSON (it starts with a comment)"},
      {"a.xlsx", "PK\x03\x04", ": this is a zip archive or a workbook"},
      {"a.parquet", "<html>", ": the file does not start as parquet files do"},
  }));
  CHECK_THAT(refusal([&] { tokens_in(name, content); }), ContainsSubstring(name + message));
}

TEST_CASE("a row past the limit is refused, but an array on one line is not a row", "[slow]") {
  const std::string huge(kMaxRowBytes, 'a');
  for (const std::string& content :
       {"{\"a\": \"" + huge, "[{\"a\": \"" + huge, "prompt,chosen\n\"a\n" + huge})
    CHECK_THAT(refusal([&] { tokens_in("rows", content); }), ContainsSubstring("limit of 16 MiB"));
  const std::string row =
      Json{{"prompt", "Q"}, {"chosen", "a"}, {"rejected", "b"}, {"other", huge.substr(kMaxRowBytes / 2)}}
          .dump();
  CHECK(tokens_in("rows.json", fmt::format("[{0},{0},{0}]", row)).size() == 9);
}

TEST_CASE("random rows survive being written and read in each text format") {
  Random random(2, 0);
  const Strings pieces{"a", " ", ",", ";", "\t", "\"", "\n", "\\", "{", "}", "[", "]", "é", "天"};
  const auto text = [&] {
    std::string made = "x";
    for (uint64_t left = random.below(40); left > 0; --left) made += pieces[random.below(pieces.size())];
    return made;
  };
  Json rows = Json::array();
  std::string table = "prompt;chosen\n";
  while (rows.size() < 3000) {  // several of the reader's pieces
    rows.push_back({{"prompt", text()}, {"chosen", text()}});
    for (const Json& cell : rows.back())
      table += "\"" + replace_all(cell.get<std::string>(), "\"", "\"\"") + "\";";
    table += "\r\n";
  }
  const Scratch scratch;
  for (const std::string& content : {rows.dump(), rows.dump(1), table}) {
    const auto reader = open_records(scratch.write("rows", content), "rows", {});
    Json read = Json::array();
    while (const auto record = reader->next()) read.push_back(record->parse());
    CHECK((read == rows));
  }
}

TEST_CASE(
    "Parquet and Arrow, as datasets and pyarrow write them, give the tokens of the same rows in JSONL") {
  if (PREFOPT_PARQUET == 0) SKIP("this build has no Arrow");
  const std::string path =
      std::string("tests/fixtures/tables/") + GENERATE("rows.parquet", "rows.arrow", "saved", "saved/train");
  CHECK(all_tokens(load_tiny({"data.train=" + path}).train) ==
        all_tokens(load_tiny({"data.max_rows=8"}).train));
  if (fs::is_directory(path)) return;
  const std::string whole = contents(path);
  CHECK_THAT(refusal([&] { tokens_in("cut", whole.substr(0, whole.size() / 2)); }),
             ContainsSubstring("cut: the file is cut off or damaged"));
}

TEST_CASE("a Parquet file's column of user ids is read") {
  if (PREFOPT_PARQUET == 0) SKIP("this build has no Arrow");
  CHECK(load_tiny({"data.train=tests/fixtures/tables/users.parquet", "privacy.dp_enabled=true",
                   "privacy.unit_column=user_id"})
            .units == 4);
}

TEST_CASE("bytes that are not text spoil only the row that holds them") {
  const std::string good = R"({"prompt": "a", "chosen": " b", "rejected": " c"})";
  const std::string bad = replace_all(good, " b", "caf\xE9");
  const auto [name, content] = GENERATE_COPY(table<std::string, std::string>(
      {{"a.jsonl", good + "\n" + bad + "\n" + good},
       {"a.json", "[" + good + "," + bad + "," + good + "]"},
       {"a.csv", "Caf\xE9 ratings\nprompt,chosen,rejected\na, b, c\na,\"x\n\xE9\",c\na, b, c"}}));
  const Dataset data = load_tiny({"data.train=" + Scratch().write(name, content), "data.on_bad_row=skip"});
  REQUIRE(data.train.size() == 2);
  CHECK((data.train[0].row == 1 && data.train[1].row == 3));
}

TEST_CASE("UTF-16 without a byte order mark is refused with the fix") {
  const std::string name = GENERATE("a.jsonl", "a.csv");
  const std::string unmarked = utf16("prompt,chosen,rejected\na,b,c\n").substr(GENERATE(2, 3));
  CHECK_THAT(refusal([&] { load_tiny({"data.train=" + Scratch().write(name, unmarked)}); }),
             ContainsSubstring("save it as UTF-8"));
}

}  // namespace
}  // namespace prefopt::test
