#include <fmt/ranges.h>

#include "data/sources/source_files.h"
#include "support/loaded.h"
#include "support/mock_hub.h"

namespace prefopt::test {
namespace {

constexpr const char* kCard = R"(---
configs:
- config_name: main
  data_files:
  - {split: train_prefs, path: "p/a-*"}
  - {split: train_sft, path: [p/b.jsonl]}
  - {split: test_prefs, path: p/c.jsonl}
- config_name: small
  data_files: p/c.jsonl
---
# Title
)";

Source source_of(const std::string& map) {
  return load_config(kTinyConfig, Strings{"data.train={" + map + "}"}).data.train.at(0);
}

/// The names of the files that a source in a folder of `files` stands for, or else the refusal.
std::string chosen(const Strings& files, const std::string& map, Purpose purpose = Purpose::train) {
  const Scratch scratch;
  for (const std::string& name : files) scratch.write("set [1]/" + name, name == "README.md" ? kCard : "");
  Source source = source_of(map);
  source.path = scratch.path("set [1]") + (source.path == "." ? "" : "/" + source.path);
  Strings names;
  try {
    for (const DataFile& file : find_files(source, purpose, {}).files)
      names.push_back(file.path().lexically_relative(scratch.path("set [1]")));
  } catch (const InputError& error) {
    return error.what();
  }
  return fmt::to_string(fmt::join(names, " "));
}

TEST_CASE("globs and folders give their files in order") {
  const Strings files{"b.jsonl",       "a.json.gz", "deep/er/c.jsonl",
                      ".hidden.jsonl", "notes.txt", "dataset_info.json"};
  CHECK(chosen(files, "path: .") == "a.json.gz b.jsonl deep/er/c.jsonl");
  CHECK(chosen(files, "path: '*.jsonl'") == "b.jsonl");
  CHECK(chosen(files, "path: '**/*.jsonl'") == "b.jsonl deep/er/c.jsonl");
  CHECK(chosen(files, "path: 'd*/*/?.jsonl'") == "deep/er/c.jsonl");
  CHECK_THAT(chosen(files, "path: '*.csv'"), ContainsSubstring("no file matches"));
  CHECK_THAT(chosen(files, "path: b.jsonl, split: train"), ContainsSubstring("have no effect"));
  CHECK_THAT(chosen({"a.csv", "a.parquet"}, "path: ."), ContainsSubstring("the same rows twice"));
  CHECK(chosen({"a.arrow", "cache-1f.arrow", "state.json", "NOTES.md"}, "path: '*'") == "a.arrow");
  CHECK(chosen({"a.jsonl", "b.jsonl.bz2"}, "path: .") == "a.jsonl b.jsonl.bz2");
  CHECK_THAT(chosen({"notes.txt"}, "path: ."), ContainsSubstring("holds no JSON"));
}

TEST_CASE("a link to a folder does not list its files again") {
  const Scratch scratch;
  scratch.write("v2/a.jsonl", "");
  fs::create_directory_symlink(GENERATE("v2", ".", ".."), scratch.path("latest"));
  CHECK(list_folder(scratch.path()).names == Strings{"v2/a.jsonl"});
}

TEST_CASE("splits and subsets come from names, or from the README") {
  const Strings named{"x/train.jsonl", "x/eval.jsonl", "y/my_train2.jsonl", "y/dev.jsonl",
                      "y/group-test.jsonl"};
  CHECK(chosen(named, "path: .") == "x/train.jsonl y/my_train2.jsonl");
  CHECK(chosen(named, "path: ., subset: x", Purpose::eval) == "x/eval.jsonl");
  CHECK(chosen(named, "path: x, split: eval") == "x/eval.jsonl");
  CHECK_THAT(chosen(named, "path: y", Purpose::eval),
             ContainsSubstring("several splits (test, train, validation)"));
  CHECK_THAT(chosen(named, "path: ., subset: z"), ContainsSubstring("no subset \"z\" (found: x, y)"));
  CHECK_THAT(chosen(named, "path: x, split: test_prefs"),
             ContainsSubstring("no split \"test_prefs\" (found: test, train)"));
  CHECK_THAT(chosen({"data.jsonl", "test.jsonl"}, "path: ."),
             ContainsSubstring("has only the split \"test\""));
  CHECK_THAT(chosen({"train.jsonl"}, "path: .", Purpose::eval),
             ContainsSubstring("to use that for evaluation"));
  CHECK(chosen({"train.jsonl", "eval/results.jsonl"}, "path: ., subset: default") == "train.jsonl");
  CHECK_THAT(chosen({"a-00000-of-00003.csv", "a-00002-of-00003.csv"}, "path: ."),
             ContainsSubstring("has 2 of the 3 shards"));
  CHECK_THAT(chosen({"README.md", "p/c.jsonl"}, "path: ., subset: main, split: train_sft"),
             ContainsSubstring("names p/b.jsonl"));
  CHECK(chosen({"train/test.csv", "test/a.csv"}, "path: .") == "train/test.csv");
  CHECK(chosen({"data/a_b-00000-of-00001.parquet", "data/train-00000-of-00001-f.parquet"},
               "path: ., split: a_b") == "data/a_b-00000-of-00001.parquet");

  const Strings declared{"README.md", "p/a-1.jsonl", "p/a-2.jsonl", "p/b.jsonl", "p/c.jsonl"};
  CHECK_THAT(chosen(declared, "path: ."), ContainsSubstring("several subsets (main, small)"));
  CHECK_THAT(chosen(declared, "path: ., subset: main"),
             ContainsSubstring("several splits (test_prefs, train_prefs, train_sft)"));
  CHECK(chosen(declared, "path: ., subset: main, split: train_prefs") == "p/a-1.jsonl p/a-2.jsonl");
  CHECK(chosen(declared, "path: ., subset: main", Purpose::eval) == "p/c.jsonl");
  CHECK(chosen(declared, "path: ., subset: small") == "p/c.jsonl");
}

TEST_CASE("a mixture takes a seeded sample of each source, each with its own columns") {
  const Scratch scratch;
  std::string table = "q,a,b\n";
  for (int row = 0; row < 50; ++row) table += fmt::format("Q{},a,b\n", row);
  const std::string mixture =
      fmt::format("data.train=[{{path: {}, fraction: 0.25}}, {{path: '{}', columns: [q, a, b], rows: 7}}]",
                  kOwnRows, scratch.write("t.csv", table));
  const auto rows_of = [&](const std::string& seed) {
    const Dataset data = load_tiny({mixture, "training.seed=" + seed});
    CHECK(data.summary()["train"]["dropped"]["not_sampled"] == 84 + 43);
    CHECK_THAT(data.describe(), ContainsSubstring("35 of 162 rows kept") &&
                                    ContainsSubstring("28 of 112 from") && ContainsSubstring("7 of 50 from"));
    std::vector<int64_t> rows;
    for (const Example& example : data.train) rows.push_back(example.row);
    CHECK((std::ranges::is_sorted(rows) && rows.at(27) <= 112 && rows.at(28) > 112));
    return rows;
  };
  CHECK(rows_of("1") == rows_of("1"));
  CHECK(rows_of("1") != rows_of("2"));
  CHECK_THAT(refusal([&] { load_tiny({replace_all(mixture, "rows: 7", "rows: 51")}); }),
             ContainsSubstring("has only 50"));
}

TEST_CASE("a data set comes through paging, redirects, rate limits, dropped connections and a token") {
  const std::string rows = contents(kOwnRows);
  const std::map<std::string, std::string> files{{"README.md", kCard},
                                                 {"p/a-1.jsonl", rows},
                                                 {"p/a-2.jsonl", "2"},
                                                 {"p/b.jsonl", "b"},
                                                 {"p/c.jsonl", "c"}};
  MockHub storage(files);
  std::map<std::string, int> visits;
  MockHub hub(files, [&](const MockHub::Request& request, MockHub::Reply& reply) {
    const int visit = ++visits[request.method + request.path];
    if (!request.headers.contains("authorization") ||
        request.headers.at("authorization") != "Bearer secret") {
      reply = {401, {}, ""};
    } else if (visit == 1) {
      reply = {429, {{"Retry-After", "0"}}, ""};
    } else if (reply.status >= 300) {
      return;
    } else if (request.method == "GET" && visit == 2) {
      reply.cut_after = reply.body.size() / 2;
    } else if (request.method == "GET" && request.path.ends_with("a-1.jsonl")) {
      reply = {302, {{"Location", storage.endpoint() + request.path}}, ""};
    }
  });
  const Scratch scratch;
  HubSettings settings{hub.endpoint(), scratch.path("hub"), ""};
  settings.first_retry_seconds = 0.001;
  const auto read = [&](const std::string& map) {
    std::string all;
    for (const DataFile& file : find_files(source_of(map), Purpose::train, settings).files)
      all += contents(file.path());
    return all;
  };
  const std::string map = "path: 'hf://datasets/org/data', subset: main, split: train_prefs";
  CHECK_THAT(refusal([&] { read(map); }), ContainsSubstring("HF_TOKEN"));
  settings.token = "secret";
  visits.clear();
  CHECK(read(map) == rows + "2");
  const auto stored = storage.take_requests();
  REQUIRE(stored.size() == 1);
  CHECK((stored[0].headers.contains("range") && !stored[0].headers.contains("authorization")));
  CHECK(fs::exists(settings.cache / "datasets--org--data/snapshots" / MockHub::kCommit / "p/a-1.jsonl"));
  CHECK(read("path: 'hf://datasets/org/data@main/p/b*'") == "b");
  CHECK_THAT(refusal([&] { read("path: 'hf://datasets/org/data/q'"); }),
             ContainsSubstring("no file or folder \"q\""));

  settings.token.clear();
  CHECK(read(map) == rows + "2");
  settings.offline = true;
  hub.take_requests();
  CHECK(read(map) == rows + "2");
  CHECK_THAT(refusal([&] { read("path: 'hf://datasets/org/data/p/c.jsonl'"); }),
             ContainsSubstring("prefopt prepare"));
  CHECK(hub.take_requests().empty());
}

TEST_CASE("a listing that leads outside, never ends or is no listing is refused") {
  const auto [body, loops, message] = GENERATE(table<std::string, bool, std::string>(
      {{R"([{"type": "file", "path": "../up.jsonl"}])", false, "leads outside"},
       {"[]", true, "never end"},
       {"<html>", false, "not a list of files"}}));
  const MockHub hub({}, [&](const MockHub::Request& request, MockHub::Reply& reply) {
    reply = {200, {}, body};
    if (loops)
      reply.headers["Link"] =
          fmt::format("<http://{}{}>; rel=\"next\"", request.headers.at("host"), request.path);
  });
  const Scratch scratch;
  CHECK_THAT(refusal([&] {
               find_files(source_of("path: 'hf://datasets/org/data'"), Purpose::train,
                          {hub.endpoint(), scratch.path(), ""});
             }),
             ContainsSubstring(message));
}

TEST_CASE("the hub's Parquet branch is read by subset and split, however it is named") {
  const MockHub hub({{"en/train_prefs/0000.parquet", "a"},
                     {"en/train_prefs/0001.parquet", "b"},
                     {"en/train_gen/0000.parquet", "c"},
                     {"de/train/0000.parquet", "d"}},
                    {}, "refs%2Fconvert%2Fparquet");
  const Scratch scratch;
  const auto read = [&](const std::string& rest) {
    std::string all;
    for (const DataFile& file : find_files(source_of("path: 'hf://datasets/org/data" + rest), Purpose::train,
                                           {hub.endpoint(), scratch.path(), ""})
                                    .files)
      all += contents(file.path());
    return all;
  };
  for (const std::string branch : {"@~parquet", "@refs/convert/parquet", "@refs%2Fconvert%2Fparquet"}) {
    CHECK(read(branch + "', subset: en, split: train_prefs") == "ab");
    CHECK(read(branch + "/de'") == "d");
    CHECK(read(branch + "/en/train_gen/*.parquet'") == "c");
  }
  CHECK(read("', revision: '~parquet', subset: de") == "d");
  CHECK_THAT(refusal([&] { read("@~parquet'"); }), ContainsSubstring("several subsets (de, en)"));
  CHECK_THAT(refusal([&] { read("@~parquet/en'"); }), ContainsSubstring("split: train_prefs}"));
}

TEST_CASE("a data set that is only a script is told where its rows may be") {
  const MockHub hub({{"README.md", "# Data"}, {"data.py", "import datasets"}});
  const Scratch scratch;
  CHECK_THAT(refusal([&] {
               find_files(source_of("path: 'hf://datasets/org/data'"), Purpose::train,
                          {hub.endpoint(), scratch.path(), ""});
             }),
             ContainsSubstring("hf://datasets/org/data@~parquet"));
}

TEST_CASE("a data set that another tool cached is read offline") {
  const Scratch scratch;
  scratch.write("datasets--org--data/refs/main", MockHub::kCommit);
  scratch.write(fmt::format("datasets--org--data/snapshots/{}/data/train.jsonl", MockHub::kCommit), "rows");
  const SourceFiles found =
      find_files(source_of("path: 'hf://datasets/org/data'"), Purpose::train, {"", scratch.path(), "", true});
  REQUIRE(found.files.size() == 1);
  CHECK(contents(found.files[0].path()) == "rows");
}

}  // namespace
}  // namespace prefopt::test
