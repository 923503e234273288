// What ordinary commands must get right with no option: the saved model, its figures, and what is published.

#include <regex>

#include "base/text/unicode.h"
#include "support/job.h"
#include "support/judges.h"

namespace prefopt::test {
namespace {

Strings one_step() { return {"training.max_steps=1", "data.eval=null"}; }

Json first_line_of(const Strings& command) {
  const Outcome outcome = run_prefopt(command + Strings{"--json"});
  CAPTURE(command, outcome.err);
  REQUIRE(outcome.status == 0);
  return json_lines(outcome.out).at(0);
}

void check_exits_2(const Strings& command, const std::string& message) {
  const Outcome outcome = run_prefopt(command);
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, ContainsSubstring(message));
}

std::string plain_pairs(int count, const Json& more = Json::object()) {
  std::string rows;
  for (int index = 0; index < count; ++index) {
    Json row{{"prompt", fmt::format("Question {}", index)}, {"chosen", "Yes."}, {"rejected", "No."}};
    row.update(more);
    rows += row.dump() + "\n";
  }
  return rows;
}

TEST_CASE("a model and its export are prompted as the model was trained") {
  const auto [setting, more] = GENERATE(table<std::string, Json>(
      {{"data.as_chat=auto", Json::object()},
       {"data.as_chat=false", Json::object()},
       {"data.template_arguments={enable_thinking: false}", Json::object()},
       {"data.as_chat=auto", Json{{"chat_template_kwargs", {{"enable_thinking", false}}}}}}));
  const Job job;
  const std::string model = job.scratch.copy_model("m");
  job.scratch.write("m/chat_template.jinja", "{% if enable_thinking is false %}[quick]{% endif %}" +
                                                 contents(fs::path(model) / "chat_template.jinja"));
  const Strings settings =
      one_step() + Strings{"model.path=" + model,
                           "data.train=" + job.scratch.write("rows.jsonl", plain_pairs(8, more)), setting};
  job.complete(settings);
  REQUIRE(run_prefopt({"export", job.folder, job.scratch.path("out")}).status == 0);
  const Json trained = first_line_of(Strings{"inspect", kTinyConfig} + settings)["prompt_ids"];
  for (const std::string& saved : {job.folder.string(), job.scratch.path("out")})
    CHECK(first_line_of({"generate", saved, "--prompt", "Question 0", "--max-tokens", "1"})["prompt_ids"] ==
          trained);
}

TEST_CASE("a model is prompted as most of its rows were, whatever their feedback") {
  const auto turn = [](const char* role, const std::string& text) {
    return Json::array({Json{{"role", role}, {"content", text}}});
  };
  std::string rows = plain_pairs(3);
  for (int index = 0; index < 4; ++index) {
    Json row{{"prompt", turn("user", fmt::format("Chat {}", index))}};
    row[index < 2 ? "completion" : "chosen"] = turn("assistant", "Yes.");
    if (index >= 2) row["rejected"] = turn("assistant", "No.");
    rows += row.dump() + "\n";
  }
  const Job job;
  job.complete(one_step() + Strings{"objective.algo=sft", "data.as_chat=false",
                                    "data.train=" + job.scratch.write("rows.jsonl", rows)});
  CHECK(read_json_object(job.folder / "model/prefopt.json")["reading"]["prompt_form"] == "chat");
}

TEST_CASE("rows that an earlier stage trained on are not held out") {
  const Job first, second, third;
  const auto rows = [&](int count) {
    return first.scratch.write(fmt::format("{}.jsonl", count), plain_pairs(count));
  };
  first.complete(one_step() + Strings{"objective.algo=sft", "data.train=" + rows(4)});
  const std::string start = "model.path=" + (first.folder / "model").string();
  check_exits_2(second.command({start, "data.train=" + rows(4), "data.eval=null", "data.eval_fraction=0.5"}),
                "the run that this one starts from");

  second.complete(one_step() + Strings{start});
  third.complete(
      {"training.max_steps=1", "model.path=" + (second.folder / "model").string(), "data.eval=" + rows(6)});
  CHECK(read_json_object(third.folder / "summary.json")["data"]["eval_left_out"] == 4);
  CHECK(first_line_of({"eval", third.folder})["eval_data/rows"] == 2);

  const Strings compare{"compare",
                        first.folder,
                        third.folder,
                        "--max-tokens",
                        "2",
                        "-o",
                        third.scratch.path("page.html"),
                        "--judge",
                        script_judge(third.scratch, kCountsE),
                        "--prompts"};
  check_exits_2(compare + Strings{rows(4)}, "was trained on every prompt");
  CHECK_THAT(run_prefopt(compare + Strings{rows(6)}).err,
             ContainsSubstring("4 of the prompts were trained on"));
}

TEST_CASE("a card does not pass off its best step as the saved one") {
  const Job job;
  const Json flipped{{"prompt", "Another question"}, {"chosen", "No."}, {"rejected", "Yes."}};
  job.complete({"training.max_steps=2", "data.train=" + job.scratch.write("rows.jsonl", plain_pairs(8)),
                "data.eval=" + job.scratch.write("flipped.jsonl", flipped.dump())});
  CHECK_THAT(contents(job.folder / "model/README.md"), ContainsSubstring("0, by eval_loss; not kept"));
}

TEST_CASE("a reward model scores alike once it has left its run") {
  const Job job;
  const std::string rows = job.scratch.write("rows.jsonl", plain_pairs(8));
  job.complete(one_step() + Strings{"objective.algo=reward", "data.train=" + rows,
                                    GENERATE("data.as_chat=true", "data.as_chat=false")});
  REQUIRE(run_prefopt({"export", job.folder, job.scratch.path("out")}).status == 0);
  CHECK(first_line_of({"score", job.scratch.path("out"), rows}) ==
        first_line_of({"score", job.folder, rows}));
}

TEST_CASE("a finished run is not passed off as the result of other rows or weights") {
  const Job job;
  const Strings settings =
      one_step() + Strings{"model.path=" + job.scratch.copy_model("m"),
                           "data.train=" + job.scratch.write("rows.jsonl", plain_pairs(8))};
  job.complete(settings);
  job.scratch.write("rows.jsonl", plain_pairs(8));
  job.complete(settings);
  job.scratch.write("rows.jsonl", plain_pairs(8, {{"chosen", "No."}, {"rejected", "Yes."}}));
  job.check_refused(settings, "this has changed since: the data");
  job.scratch.write("rows.jsonl", plain_pairs(8));
  fs::copy_file(job.folder / "model/model.safetensors", job.scratch.path("m/model.safetensors"),
                fs::copy_options::overwrite_existing);
  job.check_refused(settings, "this has changed since: the model's weights");
  check_exits_2({"eval", job.folder, std::string("data.eval=") + kOwnRows},
                "the run's reference has changed");
}

TEST_CASE("only the command at hand overwrites, and the old model stays until the new one is whole") {
  const Job job;
  job.complete(one_step());
  job.complete(one_step() + Strings{"output.overwrite=true"});
  CHECK_FALSE(fs::exists(job.folder / "replaced-run"));
  check_exits_2({"train", job.folder, "training.seed=1"}, "other settings");
  const std::vector<float> weights = job.weights();
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK(job.train({"output.overwrite=true", "training.learning_rate=1e30", "data.eval=null"}).status == 1);
    CHECK(weights_in(job.folder / "replaced-run/model") == weights);
  }
}

TEST_CASE("an evaluation leaves out what its run was trained on") {
  const Job job;
  job.complete(one_step() + Strings{"data.train=" + job.scratch.write("rows.jsonl", plain_pairs(8))});
  fs::remove(job.scratch.path("rows.jsonl"));
  const std::string shouted = replace_all(plain_pairs(11), "Question", "QUESTION ");
  CHECK(first_line_of({"eval", job.folder,
                       "data.eval=" + job.scratch.write("more.jsonl", shouted)})["eval_data/prompts"] == 3);
  check_exits_2({"eval", job.folder, "data.eval=" + job.scratch.write("same.jsonl", plain_pairs(8))},
                "none is held out");
}

TEST_CASE("early stopping keeps the best model, which the run's name then means, with wider intervals") {
  const Job job;
  job.complete({"training.early_stopping=2", "output.eval_steps=1", "training.max_steps=6",
                "output.check_prompts=0", "data.max_rows=16"});
  const Json best = read_json_object(job.folder / "best/best.json"),
             evaluated = first_line_of({"eval", job.folder});
  CHECK(evaluated["model"] == (job.folder / "best").string());
  for (const Json& line : job.metrics()) {
    if (line["step"] != best["step"] || !line.contains("eval_loss")) continue;
    CHECK(best["metrics"]["eval_rewards/accuracies_low"] < line["eval_rewards/accuracies_low"]);
    CHECK(evaluated["eval_rewards/accuracies_low"] == best["metrics"]["eval_rewards/accuracies_low"]);
  }
  CHECK(best["chosen_from"] > 1);
}

TEST_CASE("a planted secret or path reaches no published file") {
  const Job first, second;
  fs::create_directory(first.scratch.path("PLANTED"));
  const std::string base = first.scratch.copy_model("PLANTED/base");
  first.complete(one_step() +
                 Strings{"model.path=" + base,
                         "data.train=" + first.scratch.write("PLANTED/prompts.jsonl", prompt_rows(4)),
                         "online.rounds=1", "online.max_tokens=4",
                         "online.judge={command: [awk, -v, key=PLANTED, '{ print NR % 3 }']}"});
  fs::copy(first.folder / "model", first.scratch.path("PLANTED/tuned"));
  second.complete(one_step() + Strings{"model.path=" + first.scratch.path("PLANTED/tuned"), "lora.rank=2",
                                       "privacy.dp_enabled=true"});
  for (const Strings& flags :
       {Strings{second.scratch.path("out/merged"), "--merge"}, Strings{second.scratch.path("out/adapter")}})
    REQUIRE(run_prefopt(Strings{"export", second.folder} + flags).status == 0);
  for (const fs::path& folder :
       {first.folder / "model", second.folder / "adapter", fs::path(second.scratch.path("out"))}) {
    for (const auto& [name, content] : snapshot(folder)) {
      CAPTURE(folder, name);
      CHECK(content.find("PLANTED") == std::string::npos);
      CHECK(content.find("differential-privacy]") == std::string::npos);  // The first run was not private.
    }
  }
  CHECK(read_json_object(second.folder / "adapter/privacy.json")["total_epsilon"].is_null());
}

TEST_CASE("ε is not claimed for rows that were trained on openly, or for a row where rows have users") {
  const Job open, job;
  open.complete(one_step());
  const Strings privately = one_step() + Strings{"privacy.dp_enabled=true"};
  job.check_refused(privately + Strings{"model.path=" + (open.folder / "model").string()},
                    "without privacy, so no ε");
  const Strings by_user =
      privately +
      Strings{"data.train=" + job.scratch.write("rows.jsonl", plain_pairs(20, {{"user_id", "ann"}}))};
  job.check_refused(by_user, "prefopt inspect");
  check_exits_2(Strings{"inspect", kTinyConfig} + by_user, "privacy.unit_column=user_id");
  job.complete(by_user + Strings{"data.ignore_columns=user_id"});
}

TEST_CASE("the cache is for its owner alone") {
  const Job job;
  REQUIRE(job.train(one_step(), {"PREFOPT_CACHE=" + job.scratch.path("cache")}).status == 0);
  CHECK(fs::status(job.scratch.path("cache/tokens")).permissions() == fs::perms::owner_all);
}

TEST_CASE("a mended judge is asked again, gets the whole row, and rounds share one schedule") {
  const Job job;
  const auto settings = [&](const std::string& script) {
    return Strings{
        "data.eval=null",
        "training.max_steps=1",
        "training.warmup_ratio=0.1",
        "online.rounds=3",
        "online.max_tokens=4",
        "data.train=" + job.scratch.write("rows.jsonl", R"({"question": "300 + 417?", "answer": 717})"),
        "online.judge=" + script_judge(job.scratch, script)};
  };
  CHECK(job.train(settings("awk '{ print 0 }'")).status == 1);
  job.complete(settings(R"(tee "$here/seen" | awk '{ print NR % 3 }')"));
  const Json seen = json_lines(contents(job.scratch.path("seen"))).at(0);
  CHECK(seen["columns"]["answer"] == 717);
  CHECK(seen["finish_reason"] == "length");
  std::vector<double> rates;
  for (const Json& line : job.metrics()) {
    if (line.contains("learning_rate")) rates.push_back(line["learning_rate"]);
  }
  CHECK(rates == std::vector<double>{0, 3e-3, 1.5e-3});
}

TEST_CASE("an adapter trains on beside the lora section that made it, and beside no other") {
  const Job first, second;
  const Strings lora = one_step() + Strings{"lora.rank=2", "lora.targets=[q_proj]"};
  first.complete(lora);
  const Strings further = lora + Strings{"model.adapter=" + (first.folder / "adapter").string()};
  second.check_refused(further + Strings{GENERATE("lora.rank=4", "lora.alpha=7", "lora.targets=[v_proj]")},
                       "differs from model.adapter");
  second.complete(further);
}

TEST_CASE("a run that was stopped under the old defaults resumes with them, by its user's own config") {
  const Job unbroken, job;
  std::string rows;
  for (int row = 0; row < 16; ++row)
    rows +=
        Json{{"prompt", fmt::format("Row {}:", row)}, {"completion", " fine"}, {"weight", 2}}.dump() + "\n";
  const Strings own{"data.train=" + job.scratch.write("rows.jsonl", rows),
                    "data.eval=null",
                    "objective.algo=sft",
                    "training.learning_rate=auto",
                    "output.save_steps=1",
                    "training.max_steps=3"};
  const Strings old =
      own + Strings{"data.as_chat=false",         "data.max_length=1024",      "data.special_tokens=parse",
                    "data.train_on=last",         "data.ignore_columns=['*']", "data.thumbs=best",
                    "training.learning_rate=1e-6"};
  for (const Job* each : {&unbroken, &job}) each->complete(old);
  for (const char* name : {"summary.json", "model", "checkpoints/step-000003"})
    fs::remove_all(job.folder / name);
  const std::string config = contents(job.folder / "config.yaml");
  const std::regex new_keys(R"(\n *(thumbs|ignore_columns|template_arguments|schedule|learning_rate):.*)");
  write_file(job.folder / "config.yaml",
             replace_all(std::regex_replace(config, new_keys, ""), "format_version: 2", "format_version: 1"));
  CHECK_THAT(job.complete(own),
             ContainsSubstring("resuming from") && ContainsSubstring("learning rate 1e-06"));
  CHECK((job.weights() == unbroken.weights()));
}

TEST_CASE("a run whose only step is in its warm-up is refused") {
  const Outcome outcome = Job().train({"training.max_steps=1", "training.warmup_ratio=0.1"});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, ContainsSubstring("remove the warm-up"));
}

TEST_CASE("an export removes what a killed one left") {
  const Scratch scratch;
  scratch.write("out.123.partial/model.safetensors", "torn");
  REQUIRE(run_prefopt({"export", kTinyModel, scratch.path("out")}).status == 0);
  CHECK_FALSE(fs::exists(scratch.path("out.123.partial")));
}

TEST_CASE("a comparison keeps the one before it, and its page has the whole conversation and the method") {
  const Scratch scratch;
  const Json messages{{{"role", "system"}, {"content", "Be <brief>"}},
                      {{"role", "user"}, {"content", "Why?"}}};
  const std::string prompts = scratch.write("prompts.jsonl", Json{{"messages", messages}}.dump());
  for (const char* tokens : {"2", "3"}) {
    REQUIRE(run_prefopt({"compare", kTinyModel, kTinyModel, "--prompts", prompts, "--max-tokens", tokens,
                         "--judge", script_judge(scratch, kCountsE), "-o", scratch.path("page.html")})
                .status == 0);
  }
  CHECK_THAT(contents(scratch.path("page.1.html")), ContainsSubstring("at most 2 tokens"));
  CHECK_THAT(contents(scratch.path("page.html")), ContainsSubstring("at most 3 tokens. The judge was sh.") &&
                                                      ContainsSubstring("system: Be &lt;brief&gt;"));
}

TEST_CASE("a comparison counts each prompt once, and reads rows by their content") {
  const Scratch scratch;
  const std::string prompts =
      scratch.write("prompts.txt", plain_pairs(3) + replace_all(plain_pairs(3), "Question", "question "));
  CHECK(first_line_of({"compare", kTinyModel, kTinyModel, "--prompts", prompts, "--max-tokens", "1", "-o",
                       scratch.path("page.html")})["prompts"] == 3);
  const Strings generate{
      "generate", kTinyModel,  "--max-tokens",
      "1",        "--prompts", scratch.write("rows.jsonl", plain_pairs(1, {{"context", "Ann won."}}))};
  check_exits_2(generate, "--columns {prompt: [context, prompt]}");
  CHECK(first_line_of(generate + Strings{"--columns", "{prompt: [context, prompt]}"})["prompt"] ==
        "Ann won.\nQuestion 0");
}

TEST_CASE("a plan's bound covers a row of a stated length") {
  const auto bound_at = [](int length) {
    return first_line_of({"plan", kTinyConfig, fmt::format("data.max_length={}", length)})["bound_bytes"];
  };
  CHECK(bound_at(2048) > bound_at(1024));
}

TEST_CASE("import refuses to change what a config trains, and guesses no trainer from part of a word") {
  const Scratch scratch;
  const std::string common = "model_name_or_path: m\ndataset_name: rows.jsonl\nbeta: 0.1\n";
  const std::string lossy = scratch.write("dpo.yaml", common + "ld_alpha: 0.5\n");
  check_exits_2({"import", lossy}, "--drop ld_alpha");
  CHECK(run_prefopt({"import", lossy, "--drop", "ld_alpha"}).status == 0);
  check_exits_2({"import", scratch.write("Desktop/corporate.yaml", common)}, "--trainer");
  check_exits_2({"import", scratch.write("a.yaml", common + "lmbda: 0.5\n")}, "GKD");
}

}  // namespace
}  // namespace prefopt::test
