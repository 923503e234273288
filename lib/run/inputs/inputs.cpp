#include "run/inputs/inputs.h"

#include <algorithm>

#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "data/dataset/prompts.h"
#include "model/adapter/peft_config.h"
#include "model/ops/backend.h"
#include "report/run_files.h"
#include "run/inputs/new_tokens.h"
#include "run/inputs/open_judge.h"
#include "run/inputs/teacher_checks.h"
#include "saved/saved_model.h"
#include "train/privacy/ledger.h"

namespace prefopt {
namespace {

ModelFolder open_model(const Config& config) {
  ModelFolder model(config.model.path, config.model.revision, config.data.max_length);
  model.fit_head(config.objective, config.data.max_length);
  if (config.training.compile_model && model.spec.has_experts && !config.training.fused_kernels) {
    throw InputError(
        "this is a mixture of experts, whose plain GEMMs change their sizes with the routing, so no CUDA "
        "graph can hold them; set training.compile_model=false, or training.fused_kernels=true");
  }
  return model;
}

std::optional<AdapterFolder> open_adapter(const ModelConfig& model) {
  if (!model.adapter) return std::nullopt;
  return at_place("model.adapter", [&] { return AdapterFolder(model.adapter.value_or("")); });
}

/// Decides how the model and any other reference are held in memory.
void apply_quantization(const Config& config, auto& inputs) {
  const bool was_nf4 = inputs.starting_adapter && inputs.starting_adapter->base.was_nf4;
  const std::optional<Quantize> choice =
      was_nf4 && !config.model.quantization ? Quantize::nf4 : config.model.quantization;
  ModelSpec& spec = inputs.model.spec;
  choose_quantization(spec, choice);
  if (inputs.reference)
    choose_quantization(inputs.reference->spec,
                        config.model.teacher ? config.model.teacher_quantization : choice);
  if (was_nf4 && choice != Quantize::nf4)
    warn("model.adapter was trained on its base in NF4, and this run does not quantise that");
  const bool is_stored = has_mxfp4(spec.formats) || (spec.quantization != Quantization::none &&
                                                     spec.quantization != Quantization::to_nf4);
  if (spec.quantization != Quantization::none && !inputs.adapter) {
    throw InputError(
        "{} is quantised, so only an adapter can be trained; set lora.rank, or set model.quantization=none "
        "to train all the weights from their decoded values",
        inputs.model.source.name());
  }
  if (is_stored && config.model.random_weights)
    throw InputError(
        "model.random_weights cannot draw a quantised checkpoint's codes; set model.quantization to none, or "
        "use the config of the model without quantisation");
}

bool describes(const LoraConfig& lora, const AdapterSpec& adapter, const ModelSpec& model) {
  const AdapterSpec stated = new_adapter_spec(lora, model);
  using Module = AdapterSpec::Module;
  using Copy = AdapterSpec::Copy;
  return stated.rank == adapter.rank && stated.scale() == adapter.scale() &&
         std::ranges::equal(stated.modules, adapter.modules, {}, &Module::weight, &Module::weight) &&
         std::ranges::equal(stated.copies, adapter.copies, {}, &Copy::name, &Copy::name);
}

std::optional<AdapterSpec> trained_adapter(const LoraConfig& lora, const std::optional<AdapterFolder>& start,
                                           const ModelSpec& model) {
  if (!start) return lora.rank > 0 ? std::optional(new_adapter_spec(lora, model)) : std::nullopt;
  AdapterSpec adapter = start->spec_for(model);
  if (lora.rank > 0 && !describes(lora, adapter, model)) {
    throw InputError(
        "the lora section differs from model.adapter, which has a rank of {}, an alpha of {:g} and its own "
        "targets; remove lora.rank, lora.alpha, lora.targets, lora.rslora and lora.modules_to_save",
        adapter.rank, adapter.alpha);
  }
  if (adapter.dropout != lora.dropout && lora.dropout == 0)
    notice(fmt::format(
        "model.adapter was trained with a dropout of {}; this run has none, unless lora.dropout is set",
        adapter.dropout));
  adapter.dropout = lora.dropout;
  return adapter;
}

std::optional<ModelFolder> open_reference(const Config& config) {
  if (!config.model.other()) return std::nullopt;
  return at_place(config.model.key_of_other(), [&] {
    ModelFolder reference(config.model.other().value_or(""), "main", config.data.max_length);
    reference.require_language_model();
    return reference;
  });
}

Tokenizer open_tokenizer(const ModelConfig& model, const ModelSource& source,
                         const std::optional<AdapterFolder>& adapter) {
  const auto template_file =
      model.chat_template ? std::optional(expand_home(*model.chat_template)) : std::nullopt;
  // The adapter's tokenizer has the template that the adapter was trained with.
  if (!model.tokenizer && adapter && has_tokenizer(adapter->source))
    return Tokenizer(adapter->source, template_file);
  if (!model.tokenizer || model.tokenizer == model.path) return Tokenizer(source, template_file);
  return at_place("model.tokenizer", [&] {
    return Tokenizer(
        ModelSource(*model.tokenizer, "main", HubSettings::from_environment(), "tokenizer_config.json"),
        template_file);
  });
}

Lineage trace_lineage(const Config& config, const ModelFolder& model,
                      const std::optional<AdapterFolder>& adapter,
                      const std::optional<ModelFolder>& reference, Intent intent) {
  Lineage lineage;
  const auto add = [&](const char* key, const ModelSource& source) {
    lineage.add(
        at_place(
            key,
            [&] { return config.privacy.is_enabled() ? lineage_of(source) : lineage_if_readable(source); }),
        source.name());
    if (config.privacy.is_enabled() && intent != Intent::resume && source.may_lack(kLedger)) {
      throw InputError(
          "the cache does not tell whether {} has a privacy ledger, so ε could leave out earlier runs; run "
          "`prefopt prepare` with the hub in reach, or if it has none, set {} to its folder, {}",
          source.name(), key, source.folder().string());
    }
  };
  if (!config.model.random_weights) add("model.path", model.source);
  if (adapter) add("model.adapter", adapter->source);
  if (reference) add(config.model.key_of_other(), reference->source);
  return lineage;
}

Tokenizer with_template_arguments(Tokenizer tokenizer, const DataConfig& data) {
  const Json arguments = parse_json(data.template_arguments);
  for (const auto& [name, value] : arguments.items()) {
    const bool is_given =
        name == "messages" || name == "tools" || name == "documents" || name == "add_generation_prompt";
    if (is_given || name.empty() || !tokenizer.has_chat_template() ||
        !tokenizer.chat_template(0).mentions(name))
      throw InputError(
          "data.template_arguments: the model's chat template takes no argument \"{}\"; check its spelling, "
          "or remove it",
          excerpt(name));
  }
  tokenizer.set_template_defaults(arguments);
  return tokenizer;
}

/// The `chat_template_kwargs` that all training conversations have, as far as the template takes them.
Json common_template_arguments(const Dataset& data, const Tokenizer& tokenizer) {
  const std::set<std::string>& seen = data.train_report.counts.findings.template_arguments;
  Json taken = Json::object();
  if (data.hides_data || seen.size() != 1 || *seen.begin() == "{}") return taken;
  const ChatTemplate chat = tokenizer.chat_template(0);
  const Json common = parse_json(*seen.begin());
  for (const auto& [name, value] : common.items()) {
    if (!name.empty() && name != "documents" && chat.mentions(name)) taken[name] = value;
  }
  return taken;
}

/// Resolves `data.as_chat`. `auto` becomes false if the starting model was trained without its template.
std::optional<bool> as_chat_for(const DataConfig& data, const ModelSource& start) {
  try {
    const std::optional<PromptFormat> reading =
        data.as_chat ? std::nullopt : Notes::read(start).prompt_format;
    return reading && reading->as_chat == false ? reading->as_chat : data.as_chat;
  } catch (const InputError&) {
    return data.as_chat;  // The lineage has already warned of the damaged file.
  }
}

std::unique_ptr<Tools> open_tools(const OnlineConfig& online, const ModelFolder& model,
                                  const Tokenizer& tokenizer) {
  if (!online.tools) return nullptr;
  return at_place("online.tools", [&, &server = *online.tools] {
    return std::make_unique<Tools>(server, online.max_turns, tokenizer,
                                   model.stop_tokens(tokenizer.answer_endings()));
  });
}

Dataset read_data(Config config, Inputs& inputs, RowArchive* archive) {
  const ModelSpec& spec = inputs.model.spec;
  config.data.as_chat = inputs.as_chat;
  inputs.model.agree_on_padding(inputs.encoder, inputs.adapter.has_value());
  const auto prepare = [&](PromptRow& prompt) {
    inputs.judges.check_row(prompt);
    if (inputs.tools) prompt.offer(inputs.tools->runner.definitions());
  };
  return while_reading("the data", [&] {
    return load_dataset(config, inputs.encoder, std::max<int64_t>(spec.max_positions, 2),
                        ops::thread_count(config.training),
                        {spec.is_multimodal(), inputs.intent == Intent::inspect, prepare, archive});
  });
}

/// Refuses private rows that an earlier run trained on without privacy, since no ε would hold for them.
void refuse_rows_trained_openly(const Config& config, const Inputs& inputs) {
  if (!config.privacy.hides_data() || inputs.intent != Intent::start) return;
  for (const auto& name : {std::optional(config.model.path), config.model.adapter, config.model.other()}) {
    if (!name) continue;
    const Conversations open = conversations_behind(*name);
    const auto known = std::ranges::count_if(
        inputs.data.train, [&](const Example& example) { return open.contains(example.conversation_key); });
    // A few common questions may be in both by chance.
    if (2 * known <= std::ssize(inputs.data.train)) continue;
    throw InputError(
        "{} was trained on these conversations without privacy, so no ε can protect them; train that stage "
        "with privacy.dp_enabled too, or on other rows",
        *name);
  }
}

}  // namespace

ModelShapes::ModelShapes(const Config& config)
    : model(at_place("model.path", [&] { return open_model(config); })),
      starting_adapter(open_adapter(config.model)),
      adapter(
          trained_adapter(with_token_rows(config, model, starting_adapter), starting_adapter, model.spec)),
      reference(open_reference(config)) {
  apply_quantization(config, *this);
}

Inputs::Inputs(const Config& config, Intent its_intent, RowArchive* archive)
    : intent(its_intent),
      model(at_place("model.path", [&] { return open_model(config); })),
      starting_adapter(open_adapter(config.model)),
      tokenizer(with_template_arguments(
          add_new_tokens(open_tokenizer(config.model, model.source, starting_adapter), config, model),
          config.data)),
      adapter(
          trained_adapter(with_token_rows(config, model, starting_adapter), starting_adapter, model.spec)),
      reference(open_reference(config)),
      lineage(trace_lineage(config, model, starting_adapter, reference, intent)),

      encoder(tokenizer, model.spec.vocabulary, model.spec.eos),
      as_chat(as_chat_for(config.data, starting_adapter ? starting_adapter->source : model.source)),
      tools(open_tools(config.online, model, tokenizer)),
      judges(at_place("online.judge",
                      [&] {
                        return open_judges(config.online.judge, config.training,
                                           has_rounds(config) ? JudgeUse::in_bulk : JudgeUse::streaming);
                      })),
      data(read_data(config, *this, archive)),
      reference_key(config.model.key_of_other()) {
  tokenizer.set_template_defaults(common_template_arguments(data, tokenizer));
  encoder.reload_template();
  model.fit_rope(data.decided_length(config.data));
  if (config.model.teacher_system)
    teacher_prompt = at_place("model.teacher_system", [&] { return read_teacher_prompt(config, *this); });
  if (reference) reference->fit_rope(data.decided_length(config.data) + std::ssize(teacher_prompt.start()));
  refuse_rows_trained_openly(config, *this);
  if (intent != Intent::evaluate) {
    earlier_conversations = conversations_behind(config.model.path);
    if (config.model.adapter) earlier_conversations.add(conversations_behind(*config.model.adapter));
    data.leave_out(earlier_conversations,
                   "the run that this one starts from has trained on them, so hold the same rows out there "
                   "too, or name other rows in data.eval, or train without held-out rows");
  }
  if (adapter) adapter->check_dropout();
  apply_quantization(config, *this);
  if (config.model.teacher) at_place("model.teacher", [&] { check_teacher(*this); });
  if (reference && !config.model.teacher)
    at_place("model.reference", [&, &other = *reference] { require_same_tokens(other.source, other.spec); });
  if (!config.output.sample_prompts.empty()) {
    const PromptForm form = prompt_form(config.data, data, tokenizer);
    for (const std::string& text : config.output.sample_prompts)
      sample_prompts.push_back(at_place("output.sample_prompts", [&] {
        return encoder.encode_prompt(make_prompt(text, form), {config.data.special_tokens});
      }));
  }
  if (!starting_adapter && fs::exists(model.source.folder() / kAdapterConfig))
    warn(fmt::format("{} also holds an adapter, which is not used unless model.adapter names it",
                     model.source.name()));
  if (std::ranges::any_of(model.spec.ropes, &RopeSpec::is_long)) {
    warn(
        "a row may be longer than this model's original context, so every row is trained with longrope's "
        "long factors; transformers uses those only for long inputs. A lower data.max_length avoids that");
  }
  if (config.data.max_length > model.spec.max_positions) {
    warn(fmt::format("data.max_length is {}, but the model was made for {} positions", config.data.max_length,
                     model.spec.max_positions));
  }
}

void Inputs::prepare_judges() {
  std::vector<const PromptRow*> rows;
  for (const auto* side : {&data.prompts, &data.eval_prompts}) {
    for (const OnlinePrompt& prompt : *side) rows.push_back(&prompt.stated);
  }
  if (!rows.empty()) at_place("online.judge", [&] { judges.prepare(rows); });
}

void Inputs::require_same_tokens(const ModelSource& its_tokenizer, const ModelSpec& other) const {
  // A sampled answer may have any token.
  std::vector<bool> used(model.spec.vocabulary, !data.prompts.empty());
  for (const auto* examples : {&data.train, &data.eval}) {
    for (const Example& example : *examples) {
      for (const Token id : example.prompt) used[id] = true;
      for (const Answer& answer : example.answers)
        std::ranges::for_each(answer, [&](Token id) { used[id] = true; });
    }
  }
  const auto theirs =
      has_tokenizer(its_tokenizer) ? std::optional<Tokenizer>(std::in_place, its_tokenizer) : std::nullopt;
  for (Token id = 0; id < std::ssize(used); ++id) {
    if (!used[id]) continue;
    const std::string ours = tokenizer.decode({&id, 1});
    if (id < other.vocabulary && (!theirs || theirs->decode({&id, 1}) == ours)) continue;
    throw InputError("{} {} of the data; name a model with the same tokenizer", its_tokenizer.name(),
                     data.hides_data ? "lacks a token"
                                     : fmt::format("does not have the token {} (\"{}\")", id, excerpt(ours)));
  }
}

InputWeights::InputWeights(const Config& config, const Inputs& inputs) : seed_(config.training.seed) {
  if (!config.model.random_weights)
    model.emplace(inputs.model.source, inputs.model.spec.layout(), Weights::model, inputs.model.new_tokens);
  if (model) inputs.model.require_head(*model);
  random_name = fmt::format("random weights of seed {}", config.training.seed);
  if (inputs.starting_adapter && inputs.adapter)
    adapter.emplace(inputs.starting_adapter->source, inputs.adapter->layout(), Weights::adapter);
  if (inputs.reference) reference.emplace(inputs.reference->source, inputs.reference->spec.layout());
}

ModelRecipe InputWeights::starting_model(const Inputs& inputs, const std::function<void()>& pause) const {
  ModelRecipe recipe{inputs.model.spec,
                     model ? &*model : nullptr,
                     [this, &inputs, pause](Parameters& into) { read_model(inputs, into, pause); },
                     inputs.adapter,
                     {},
                     static_cast<uint64_t>(seed_)};
  if (adapter) recipe.read_adapter = [&files = *adapter](Parameters& into) { files.read_all(into); };
  return recipe;
}

std::optional<ModelRecipe> InputWeights::other_reference(const Inputs& inputs,
                                                         const std::function<void()>& pause) const {
  if (!inputs.reference || !reference) return std::nullopt;
  return ModelRecipe{inputs.reference->spec, &*reference,
                     [&files = *reference, pause](Parameters& into) { files.read_all(into, pause); }};
}

void InputWeights::read_model(const Inputs& inputs, Parameters& into,
                              const std::function<void()>& pause) const {
  const ModelSpec& spec = inputs.model.spec;
  if (model) {
    model->read_all(into, pause);
    inputs.model.draw_new_head(into, seed_);
  } else {
    const Waiting waiting("drawing random weights");
    into.randomize(spec.initializer_range, seed_, 1 - spec.norm.offset);
  }
  if (const auto& start = inputs.starting_adapter) {
    const std::string stated = start->base.digest + start->base.fingerprint;
    // A resumed run is checked against its checkpoint's digests instead.
    if (inputs.intent != Intent::resume &&
        (model ? !start->fits(*model, into.layout()) : !stated.empty() && stated != random_name))
      throw InputError(
          "model.adapter was trained on other weights than those of model.path; name its own base there. To "
          "put it on these all the same, train from the result of `prefopt export ADAPTER OUT --merge --base "
          "MODEL`");
  }
}

}  // namespace prefopt
