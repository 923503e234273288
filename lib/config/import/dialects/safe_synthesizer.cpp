// The training of NVIDIA's NeMo Safe Synthesizer: SFT with rsLoRA, and optionally private.
#include "base/text/unicode.h"
#include "config/import/common.h"

namespace prefopt::foreign {
namespace {

constexpr auto kSynthesizerCopied = std::to_array<Rule>({
    {"training.pretrained_model", "model.path", "HuggingFaceTB/SmolLM3-3B"},
    {"training.lora_r", "lora.rank", "32"},
    {"training.lora_target_modules", "lora.targets", "[q_proj, k_proj, v_proj, o_proj]"},
    {"training.weight_decay", "training.weight_decay", "0.01"},
    {"training.validation_ratio", "data.eval_fraction"},
    {"privacy.dp_enabled", "privacy.dp_enabled"},
});

constexpr auto kSynthesizerConverted = std::to_array<Rule>({
    {"training.lora_alpha_over_r", "lora.alpha", "", "it is that ratio times the rank"},
    {"training.num_input_records_to_sample", "training.epochs", "",
     "it is that count over the training rows"},
    {"training.validation_steps", "output.eval_steps"},
    {"data.group_training_examples_by", "privacy.unit_column"},
});

constexpr std::string_view kSynthesizerIncidental =
    "privacy training.use_unsloth training.max_vram_fraction training.attn_implementation "
    "training.peft_implementation training.quantization_bits generation evaluation time_series data.holdout "
    "data.max_holdout data.random_state";

void convert_privacy(Translation& translation) {
  constexpr auto kPrivacyRules = std::to_array<Rule>({
      {"privacy.epsilon", "privacy.epsilon"},
      {"privacy.delta", "privacy.delta"},
      {"privacy.per_sample_max_grad_norm", "privacy.per_sample_max_grad_norm"},
      {"data.group_training_examples_by", "privacy.unit_column"},
  });
  if (!translation.config().privacy.is_enabled()) {
    for (const Rule& rule : kPrivacyRules)
      translation.ignore(rule.theirs, "privacy.dp_enabled is not true, so this run is not private");
    return;
  }
  for (const Rule& rule : kPrivacyRules) translation.copy(rule);
  if (!translation.config().privacy.delta)
    translation.note(
        "privacy.delta: auto is n^-1.2 for n records there; here n counts units, and it is at most 1e-5");
  translation.note(
      "prefopt draws each step by Poisson sampling, as its accountant assumes; Safe Synthesizer shuffles by "
      "default");
}

void convert_safe_synthesizer(Translation& translation) {
  const Config& config = translation.config();
  translation.set("objective.algo", "sft", "");
  translation.note(
      "Safe Synthesizer does SFT on a table's records, and prefopt on rows of a prompt and an answer; for "
      "preferences, set objective.algo");
  translation.set("lora.rslora", true, "");
  translation.note("Safe Synthesizer always uses rsLoRA, so lora.rslora is on");
  const double alpha =
      translation.real("training.lora_alpha_over_r", 1) * static_cast<double>(config.lora.rank);
  translation.set("lora.alpha", std::floor(alpha), "training.lora_alpha_over_r");

  constexpr std::string_view kRate = "training.learning_rate";
  if (translation.word(kRate, "auto") == "auto") {
    translation.set(kRate, to_lower(config.model.path).find("mistral") != std::string::npos ? 1e-4 : 5e-4,
                    kRate);
    translation.note("learning_rate: Safe Synthesizer's auto is written out, since prefopt's is lower");
  } else {
    translation.copy({kRate, kRate});
  }
  if (import_scheduler(translation, "training.lr_scheduler", "cosine")) {
    translation.copy({"training.warmup_ratio", "training.warmup_ratio", "0.05"});
  } else {
    translation.ignore("training.warmup_ratio",
                       "transformers' constant schedule does not warm up; prefopt's would");
  }
  // Safe Synthesizer trains on one device.
  const double size = translation.real("training.batch_size", 1);
  const double step = size * translation.real("training.gradient_accumulation_steps", 8);
  translation.set("training.batch_size", size, "training.batch_size");
  translation.set("training.effective_batch_size", step,
                  "training.gradient_accumulation_steps training.batch_size");
  constexpr std::string_view kRecords = "training.num_input_records_to_sample";
  translation.lose(
      kRecords, "it counts records seen, with repeats; divide it by your training rows for training.epochs");
  if (!translation.has(kRecords))
    translation.note(
        "Safe Synthesizer trains on 25,000 records or more by default, with repeats, and prefopt for one "
        "epoch");
  if (config.data.eval_fraction > 0) {
    translation.copy({"training.validation_steps", "output.eval_steps", "15"});
  } else {
    translation.ignore("training.validation_steps",
                       "there is nothing to evaluate; set data.eval, and then output.eval_steps");
  }
  translation.lose("replace_pii", "prefopt trains on the rows as they are, so replace personal data before");
  if (translation.flag("training.quantize_model", false)) {
    if (translation.real("training.quantization_bits", 8) == 4) {
      import_nf4(translation, "training.quantize_model");
    } else {
      translation.lose("training.quantize_model",
                       "prefopt quantises only to 4 bits, with model.quantization");
    }
  }
  convert_privacy(translation);
}

}  // namespace

Dialect safe_synthesizer() {
  return {"safe-synthesizer",    "Safe Synthesizer",     kSynthesizerCopied,
          kSynthesizerConverted, kSynthesizerIncidental, convert_safe_synthesizer};
}

}  // namespace prefopt::foreign
