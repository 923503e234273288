#include "model/adapter/adapter.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "base/text/unicode.h"
#include "model/adapter/peft_config.h"
#include "model/ops/linear/experts.h"

namespace prefopt {
namespace {

Layout lay_out_factors(const AdapterSpec& spec, bool joins) {
  // A text tower's adapter may come from the model's text-only class, or from transformers 4.
  constexpr const char* kTower = ".model.language_model.";
  Layout layout(Naming{.accepted = {{kTower, ".model."}, {kTower, ".language_model.model."}}});
  const auto add_copies = [&](bool of_embedding) {
    for (const AdapterSpec::Copy& copy : spec.copies) {
      if ((copy.block == 0) != of_embedding) continue;
      layout.begin_block(copy.block);
      layout.add_joined({{copy.parameter(), copy.shape, Parameter::Kind::matrix}});
    }
  };
  add_copies(true);
  for (auto next = spec.modules.begin(); next != spec.modules.end();) {
    const int64_t projection = next->projection;
    layout.begin_block(next->block);
    std::vector<Parameter> downs, ups;
    do {
      const int64_t ranks = spec.rank * std::max<int64_t>(next->experts, 1);
      downs.push_back({next->down_factor(), {ranks, next->inputs}, Parameter::Kind::matrix});
      ups.push_back({next->up_factor(), {next->outputs, ranks}, Parameter::Kind::matrix});
      ++next;
    } while (next != spec.modules.end() && joins && next->projection == projection);
    layout.add_joined(std::move(downs));
    for (Parameter& up : ups) layout.add_joined({std::move(up)});
  }
  add_copies(false);
  return layout;
}

/// The names that `lora.targets` may list: "q_proj", "k_proj" and so on.
std::vector<std::string> target_names(const ModelSpec& model, bool with_experts = true) {
  std::vector<std::string> names;
  for (const AdapterSpec::Module& module : adaptable_modules(model)) {
    if (module.experts > 0 && !with_experts) continue;
    std::string name = module.name.substr(module.name.rfind('.') + 1);
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return names;
}

/// Whether `target` names the module. The experts' gate and up projections are one module, so `targets` must
/// list both.
bool is_named(const AdapterSpec::Module& module, const std::string& target,
              const std::vector<std::string>& targets) {
  const auto lists = [&](const char* name) { return std::ranges::count(targets, name) > 0; };
  const bool names_half =
      (target == "gate_proj" || target == "up_proj") && lists("gate_proj") && lists("up_proj");
  return ("." + module.name).ends_with("." + target) ||
         (names_half && module.name.ends_with("experts.gate_up_proj"));
}

/// Returns the PEFT config keys that select the modules named by `targets`.
Json selection_of(const std::vector<std::string>& targets, const ModelSpec& model) {
  if (!model.is_multimodal() && !model.has_experts) return {{"target_modules", targets}};
  // Use full names: in PEFT a short name would also match a vision tower, or experts at another rank.
  Json selection{{"target_modules", Json::array()}};
  for (const AdapterSpec::Module& module : adaptable_modules(model)) {
    if (std::ranges::any_of(targets,
                            [&](const std::string& target) { return is_named(module, target, targets); }))
      selection[module.experts > 0 ? "target_parameters" : "target_modules"].push_back(module.name);
  }
  return selection;
}

}  // namespace

double AdapterSpec::scale() const { return alpha / (rslora ? std::sqrt(rank) : static_cast<double>(rank)); }

Layout AdapterSpec::layout() const { return lay_out_factors(*this, true); }

Layout AdapterSpec::layout_by_module() const { return lay_out_factors(*this, false); }

int64_t AdapterSpec::factor_macs() const {
  int64_t count = 0;
  for (const Module& module : modules) count += module.active * rank * (module.inputs + module.outputs);
  return count;
}

int64_t AdapterSpec::bottleneck_size() const {
  int64_t count = 0;
  for (const Module& module : modules) count += module.active * rank;
  return count;
}

std::map<std::string, const AdapterSpec::Module*> AdapterSpec::modules_by_weight() const {
  std::map<std::string, const Module*> found;
  for (const Module& module : modules) found[module.weight] = &module;
  return found;
}

bool AdapterSpec::adapts_experts() const {
  return std::ranges::any_of(modules, [](const Module& module) { return module.experts > 0; });
}

void AdapterSpec::check_dropout() const {
  if (dropout == 0 || !adapts_experts()) return;
  throw InputError(
      "lora.dropout is {}, but PEFT loads no adapter of experts that has dropout; set it to 0, or leave the "
      "experts out with lora.targets=[q_proj, k_proj, v_proj, o_proj]",
      dropout);
}

const AdapterSpec::Copy* AdapterSpec::copy_of(std::string_view weight) const {
  const auto found =
      std::ranges::find(copies, weight, [](const Copy& copy) { return copy.name + ".weight"; });
  return found == copies.end() ? nullptr : &*found;
}

std::vector<AdapterSpec::Module> adaptable_modules(const ModelSpec& model) {
  std::vector<AdapterSpec::Module> modules;
  for (size_t block = 0; block < model.blocks.size(); ++block) {
    for (const ProjectionSpec& projection : model.blocks[block].projections()) {
      const int64_t number = std::ssize(modules);
      const std::string& prefix = model.blocks[block].prefix();
      for (const ProjectionSpec::Module& module : projection.modules) {
        modules.push_back({prefix + module.name, prefix + projection.weight_of(module), projection.inputs,
                           module.outputs, number, block, projection.experts, projection.active,
                           projection.is_transposed});
      }
    }
  }
  return modules;
}

std::vector<AdapterSpec::Copy> select_copies(const std::vector<std::string>& names, const ModelSpec& model) {
  const Head& head = model.head;
  const std::string head_name = head.has_reward_head() ? "score" : "lm_head";
  std::vector<AdapterSpec::Copy> copies{{model.prefix + "embed_tokens",
                                         model.naming.embedding,
                                         {model.vocabulary, model.hidden},
                                         0,
                                         model.embedding.weight},
                                        {head_name,
                                         model.blocks.back().tensors().at(static_cast<size_t>(head.weight())),
                                         {head.outputs(), model.hidden},
                                         model.blocks.size() - 1,
                                         head.weight()}};
  const auto names_it = [](const std::string& name, const AdapterSpec::Copy& copy) {
    return ("." + copy.name).ends_with("." + name);
  };
  for (const std::string& name : names) {
    if (!names_it(name, copies[0]) && !names_it(name, copies[1]))
      throw InputError("\"{}\" cannot be trained beside an adapter (supported: embed_tokens, {})",
                       excerpt(name), head_name);
  }
  std::erase_if(copies, [&](const AdapterSpec::Copy& copy) {
    return copy.name != "score" &&
           std::ranges::none_of(names, [&](const std::string& name) { return names_it(name, copy); });
  });
  return copies;
}

AdapterSpec new_adapter_spec(const LoraConfig& lora, const ModelSpec& model) {
  const std::vector<AdapterSpec::Module> modules = adaptable_modules(model);
  for (const std::string& target : lora.targets) {
    if (std::ranges::any_of(modules,
                            [&](const auto& module) { return is_named(module, target, lora.targets); }))
      continue;
    throw InputError("lora.targets: a {} layer has no projection \"{}\" (it has: {})", model.model_type,
                     excerpt(target), fmt::join(target_names(model), ", "));
  }
  // An update of experts in MXFP4 could be merged only by decoding them, which nearly quadruples the model.
  const bool with_experts = !has_mxfp4(model.formats);
  const Json selection =
      selection_of(lora.targets.empty() ? target_names(model, with_experts) : lora.targets, model);
  return {lora.rank,
          lora.alpha.value_or(static_cast<double>(lora.rank)),
          lora.rslora,
          lora.dropout,
          select_modules(selection, model),
          selection,
          at_place("lora.modules_to_save", [&] { return select_copies(lora.modules_to_save, model); })};
}

Adapter::Adapter(AdapterSpec its_spec, const at::TensorOptions& arithmetic, ShardSpec sharding)
    : spec(std::move(its_spec)), parameters(spec.layout(), arithmetic, Parameters::Use::trained, sharding) {}

void Adapter::copy_from(const Parameters& base) const {
  for (const AdapterSpec::Copy& copy : spec.copies)
    parameters.assign(*parameters.layout().find(copy.parameter()),
                      [&](const at::Tensor& values) { values.copy_(base.weight(copy.base).value); });
}

at::Tensor Adapter::update_of(const AdapterSpec::Module& module) const {
  const at::Tensor down = parameters.weight(module.down_factor()).value;
  const at::Tensor up = parameters.weight(module.up_factor()).value;
  if (module.experts == 0) return up.mm(down).mul_(spec.scale());
  const at::Tensor ups = ops::up_by_expert(up, module.experts),
                   downs = down.unflatten(0, {module.experts, -1});
  return (module.is_transposed ? downs.mT().bmm(ups.mT()) : ups.bmm(downs)).mul_(spec.scale());
}

void Adapter::randomize(uint64_t seed) const {
  const at::Generator generator = at::detail::createCPUGenerator(Random(seed, Random::kAdapter).next());
  for (const AdapterSpec::Module& module : spec.modules) {
    const Parameter& down = *parameters.layout().find(module.down_factor());
    const double bound = 1 / std::sqrt(module.inputs);
    parameters.assign(down, [&](const at::Tensor& values) {
      values.copy_(at::empty(down.shape).uniform_(-bound, bound, generator));
    });
  }
}

}  // namespace prefopt
