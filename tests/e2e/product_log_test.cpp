// The commands around training: saving rows, auditing them, planning without them, and a base model's
// template.

#include <regex>
#include <set>

#include "base/text/unicode.h"
#include "support/job.h"

namespace prefopt::test {
namespace {

/// The standard output of a command that must succeed.
std::string output_of(const Strings& arguments) {
  const Outcome outcome = run_prefopt(arguments);
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome.out;
}

/// The contents of a page's code blocks in one language.
std::string blocks_of(const std::string& page, const std::string& language) {
  const std::string text = contents(page), opening = "```" + language + "\n";
  std::string blocks;
  for (size_t at = text.find(opening); at != std::string::npos; at = text.find(opening, at + 1))
    blocks += text.substr(at + opening.size(), text.find("```", at + 1) - at - opening.size());
  return blocks;
}

TEST_CASE("the commands of the page on a product's log run") {
  const Scratch scratch;
  fs::create_directories(scratch.path("configs/data"));
  fs::copy("configs/data/product-log.jsonl", scratch.path("configs/data"));
  scratch.write("configs/product-log.yaml",
                replace_all(contents("configs/product-log.yaml"), "HuggingFaceTB/SmolLM2-135M-Instruct",
                            fs::absolute(kTinyModel).string()));
  const std::string script =
      "set -e; binary=$2; cd \"$1\"; prefopt() { \"$binary\" \"$@\"; }\n" +
      replace_all(blocks_of("docs/product-log.md", "sh"), "prefopt sweep", "prefopt sweep --no-early-stop");
  const Outcome outcome =
      Process({"-c", script, "sh", scratch.path(), binary_path()}, {}, -1, "/bin/sh").finish();
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  CHECK_THAT(outcome.out, ContainsSubstring("dropped (by data.where)") &&
                              ContainsSubstring("6 dropped (a copy") && ContainsSubstring("edits: ") &&
                              ContainsSubstring("The best run is"));
  CHECK_THAT(contents(scratch.path("runs/week-2/report.html")),
             ContainsSubstring("class=\"verdict\">The model"));
}

TEST_CASE("the rows that inspect writes give the same tokens again") {
  const Scratch scratch;
  const std::string saved = scratch.path("kept.jsonl");
  const auto ids_of = [](const Strings& arguments) {
    std::vector<Json> lines = json_lines(output_of(arguments));
    for (Json& line : lines) line.erase("row");
    return lines;
  };
  const auto check = [&](const Strings& config) {
    CAPTURE(config);
    const Strings inspect = Strings{"inspect", "--json"} + config;
    const std::vector<Json> ids = ids_of(inspect + Strings{"--write", saved});
    CHECK(ids.size() > 5);
    CHECK(ids_of(inspect + Strings{"data.train=" + saved}) == ids);
  };
  // The tiny model's template prints no tools.
  const std::string shapes =
      std::regex_replace(blocks_of("docs/shapes.md", "json"), std::regex(".*function_call.*\n"), "");
  const std::string every_shape = scratch.write(
      "shapes.jsonl", std::regex_replace(shapes, std::regex(".*\"chosen\": \"(The|\\\\n).*\n"), ""));
  for (const std::string algo : {"dpo", "kto", "sft"}) {
    check({kTinyConfig, "data.train=" + every_shape, "data.eval=null", "data.thumbs=best",
           "objective.algo=" + algo});
    check({"configs/product-log.yaml", fmt::format("model.path={}", kTinyModel), "objective.algo=" + algo});
  }
  CHECK(json_lines(contents(saved))[0]["completion"][0]["content"].is_string());
  CHECK(run_prefopt({"inspect", kTinyConfig, "data.train=" + saved, "--write", saved}).status == 2);

  // A saved row may have been pooled from several people's.
  const Strings by_user{"privacy.dp_enabled=true", "privacy.unit_column=user"};
  Job().check_refused(by_user + Strings{"data.train=" + saved}, "saved without these privacy settings");
  check(Strings{"configs/product-log.yaml", fmt::format("model.path={}", kTinyModel), "data.eval_fraction=0",
                "data.split_by=null", "objective.algo=sft"} +
        by_user);
}

TEST_CASE("an audit puts flipped labels first") {
  const Scratch scratch;
  const std::set<int64_t> flipped{5, 30, 47, 71, 90, 108};
  std::string pairs, thumbs;
  for (int64_t number = 0; Json row : json_lines(contents(kOwnRows))) {
    if (flipped.contains(++number)) row["chosen"].swap(row["rejected"]);
    pairs += row.dump() + "\n";
    thumbs += Json{{"prompt", row["prompt"]},
                   {"completion", row[number % 2 == 0 ? "chosen" : "rejected"]},
                   {"label", number % 2 == 0}}
                  .dump() +
              "\n";
  }
  for (const auto& [rows, algo] : {std::pair{pairs, "dpo"}, {thumbs, "kto"}, {pairs, "reward"}}) {
    CAPTURE(algo);
    const Strings audit{"audit", kTinyConfig, "data.train=" + scratch.write("rows.jsonl", rows),
                        fmt::format("objective.algo={}", algo), "--json"};
    const std::vector<Json> listed =
        json_lines(output_of(audit + Strings{"--write", scratch.path("clean.jsonl"), "--drop", "0.1"}));
    REQUIRE(listed.size() == 112);
    std::set<int64_t> first;
    for (const Json& line : std::span(listed).first(11)) first.insert(line["row"].get<int64_t>());
    CHECK(std::ranges::includes(first, flipped));
    CHECK(listed[0]["score"] > 0);
    const std::vector<Json> clean = json_lines(contents(scratch.path("clean.jsonl")));
    CHECK(clean.size() == 101);
    CHECK(std::ranges::none_of(clean, [&](const Json& line) { return first.contains(line["prefopt_row"]); }));
  }
  const Outcome refused = run_prefopt({"audit", kTinyConfig, "privacy.dp_enabled=true"});
  CHECK(refused.status == 2);
  CHECK(refused.out.empty());
}

TEST_CASE("a plan needs only a config.json, and its limits are where the run stops fitting") {
  const Scratch scratch;
  Json config = read_json_object(fs::path(kTinyModel) / "config.json");
  config.update(Json{{"hidden_size", 4096},
                     {"intermediate_size", 14336},
                     {"num_hidden_layers", 32},
                     {"num_attention_heads", 32},
                     {"num_key_value_heads", 8},
                     {"head_dim", 128},
                     {"vocab_size", 128256},
                     {"max_position_embeddings", 131072}});
  const Strings plan{"plan", scratch.write("config.json", config.dump()), "training.device=cuda", "--json"};
  const auto answer = [&](const Strings& more) { return Json::parse(output_of(plan + more)); };

  const Strings adapter{"lora.rank=16", "--memory", "24GB"};
  const int64_t longest = answer(adapter)["longest_row"];
  CHECK(answer(adapter + Strings{fmt::format("data.max_length={}", longest)})["fits"] == true);
  CHECK(answer(adapter + Strings{fmt::format("data.max_length={}", longest + 1)})["fits"] == false);
  const int fewest = answer({"training.offload=none", "--memory", "80GB"})["fewest_gpus"];
  CHECK(answer({"training.offload=none", "--memory", "80GB", "--ranks", std::to_string(fewest)})["fits"] ==
        true);
  CHECK(answer({"training.offload=none", "--memory", "80GB", "--ranks",
                std::to_string(fewest - 1)})["fits"] == false);
  CHECK(answer({"--memory", "80GB"})["fewest_gpus"] == 1);

  const Job job;
  job.complete({"training.max_steps=2", "output.save_steps=1", "output.keep_checkpoints=1"});
  const Json small = Json::parse(output_of({"plan", job.folder, "--json"}));
  CHECK(small["disk"]["result"] == 4 * job.weights().size());
  CHECK(small["disk"]["checkpoints"] == job.weights().size() * 2 * 12);
  CHECK(small["seconds"] > 0);
}

TEST_CASE("a base model gets ChatML and its tokens, with all weights or with LoRA") {
  const Scratch scratch;
  const fs::path base = scratch.copy_model("base");
  for (const char* name : {"tokenizer.json", "tokenizer_config.json"})
    write_file(base / name, replace_all(contents(base / name), "<|im_", "<|old_"));
  Json config = read_json_object(base / "tokenizer_config.json");
  config.erase("chat_template");
  // These fill the embedding up to its last row, so one new token takes a spare row and the other a new one.
  for (int index = 0; index < 8; ++index)
    config["additional_special_tokens"].push_back(fmt::format("<|spare {}|>", index));
  write_file(base / "tokenizer_config.json", config.dump());
  fs::remove(base / "chat_template.jinja");
  const Strings from_base{"model.path=" + base.string(), "objective.algo=sft", "training.max_steps=40",
                          "training.learning_rate=1e-2"};
  Job().check_refused(from_base, "model.chat_template=chatml");

  for (const std::string rank : {"lora.rank=0", "lora.rank=4"}) {
    CAPTURE(rank);
    const Job job;
    job.complete(from_base + Strings{"model.chat_template=chatml", rank});
    const auto answer_of = [](const std::string& model) {
      return Json::parse(output_of({"generate", model, "--prompt", "Who?", "--json"}));
    };
    const Json answer = answer_of(job.folder);
    CHECK(answer["prompt_ids"][0] == 508);
    CHECK(answer["token_ids"].back() == 509);
    const std::string merged = job.scratch.path("merged");
    output_of(Strings{"export", job.folder, merged} +
              (rank == "lora.rank=0" ? Strings() : Strings{"--merge"}));
    CHECK(read_json_object(merged + "/config.json")["vocab_size"] == 510);
    CHECK(answer_of(merged)["token_ids"] == answer["token_ids"]);
    if (rank == "lora.rank=4")
      Job().complete({"model.path=" + base.string(), "model.adapter=" + (job.folder / "adapter").string(),
                      "training.max_steps=1"});
  }
}

}  // namespace
}  // namespace prefopt::test
