"""The same work in transformers and TRL, described by prefopt's config keys."""

import copy
import json
import tempfile
from pathlib import Path
from typing import Any

import datasets
import families
import peft
import torch
import transformers
from product import Row, Settings
from trl import (
    DistillationConfig,
    DistillationTrainer,
    DPOConfig,
    DPOTrainer,
    GRPOConfig,
    GRPOTrainer,
    KTOConfig,
    KTOTrainer,
    RewardConfig,
    RewardTrainer,
    RLOOConfig,
    RLOOTrainer,
    SFTConfig,
    SFTTrainer,
)
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

datasets.disable_progress_bars()
transformers.utils.logging.disable_progress_bar()


def load_tokenizer(folder: Path) -> Any:
    """Takes tokenizer.json as it is written; AutoTokenizer rebuilds some tokenizers from their class instead."""
    config = json.loads((folder / "tokenizer_config.json").read_text())
    template = folder / "chat_template.jinja"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        bos_token=config.get("bos_token"),
        eos_token=config["eos_token"],
        pad_token=config["eos_token"],
        chat_template=template.read_text() if template.exists() else config.get("chat_template"),
    )


def load_model(folder: Path) -> Any:
    """A language model, or a reward model if the folder holds one."""
    is_reward = "SequenceClassification" in (folder / "config.json").read_text()
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = transformers.AutoModelForSequenceClassification if is_reward else families.class_for(config)
    return kind.from_pretrained(folder, dtype=torch.float32)


def make_model(folder: Path, dtype: torch.dtype = torch.float32, shard: str = "5GB", **fields: Any) -> Path:
    """Saves a small model, by default a llama, whose norms and biases are away from their initial values."""
    shape = {
        "model_type": "llama",
        "hidden_size": 40,
        "intermediate_size": 72,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.1,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**copy.deepcopy(fields if "text_config" in fields else shape | fields))
    model = families.class_for(config).from_config(config)
    for name, parameter in [*model.named_parameters(), *model.named_buffers()]:
        if (parameter.ndim == 1 and parameter.requires_grad) or name.endswith("layer_scalar"):
            parameter.data += 0.2 * torch.randn_like(parameter)
    # The padding token's row starts at zero. A tied head is trained there, and needs that row to end an answer.
    embedding = model.get_input_embeddings()
    if embedding.padding_idx is not None and embedding.weight is model.get_output_embeddings().weight:
        embedding.weight.data[embedding.padding_idx].normal_(0, 0.1)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return folder


def make_family(folder: Path, name: str, **options: Any) -> Path:
    """A case of families.py, with the vocabulary of the tiny model's tokenizer."""
    return make_model(folder, **families.fields_of(name, vocab_size=509, initializer_range=0.1), **options)


def make_adapter(base: Path, folder: Path, **options: Any) -> Path:
    """Saves a LoRA adapter that already changes its model."""
    torch.manual_seed(1)
    model = peft.get_peft_model(load_model(base), peft.LoraConfig(**{"task_type": "CAUSAL_LM"} | options))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.05)
        if "modules_to_save" in name:
            parameter.data += 0.02 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    return folder


def load_adapted(base: Path, adapter: Path) -> Any:
    return peft.PeftModel.from_pretrained(load_model(base), adapter, is_trainable=True)


def greedy_ids(model: Any, prompt: list[int], most: int) -> list[int]:
    """The new tokens, with a final EOS."""
    ids = torch.tensor([prompt])
    made = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=most)
    return list(made[0, len(prompt) :].tolist())


def pair_logps(model: Any, ids: Row) -> list[float]:
    """The summed log-probs of the chosen and the rejected answer, each run on its own."""
    sums = []
    for side in ("chosen", "rejected"):
        tokens = torch.tensor(ids["prompt_ids"] + ids[f"{side}_ids"])
        with torch.no_grad():
            logps = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
        sums.append(float(logps[len(ids["prompt_ids"]) - 1 :].sum()))
    return sums


def linear_targets(model: Any) -> dict[str, list[str]]:
    """What prefopt adapts by default: the language model's linear modules and experts, but not a head or a router."""
    start = "model.language_model." if hasattr(model.config, "vision_config") else "model."
    linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    return {
        "target_modules": [name for name in linear if name.startswith(start) and ".router." not in name],
        "target_parameters": [
            name for name, each in model.named_parameters() if ".experts." in name and each.ndim == 3
        ],
    }


def training_arguments(settings: Settings, micro_batch: int, per_row: int = 1) -> dict[str, Any]:
    """The arguments that all trainers take. Each row of a step becomes `per_row` examples."""
    schedule = settings.get("training.lr_scheduler", "linear")
    floor = settings.get("training.min_lr_ratio")
    return {
        "output_dir": tempfile.gettempdir(),
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "train_sampling_strategy": "sequential",
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": settings["training.effective_batch_size"] * per_row // micro_batch,
        "max_steps": settings["training.max_steps"],
        "learning_rate": settings["training.learning_rate"],
        "lr_scheduler_type": {"constant": "constant_with_warmup", "cosine": "cosine_with_min_lr"}.get(
            schedule, schedule
        ),
        "lr_scheduler_kwargs": {"min_lr_rate": floor or 0.0} if schedule == "cosine" else None,
        "warmup_steps": settings.get("training.warmup_steps", 0),
        "optim": "sgd" if settings.get("training.optimizer") == "sgd" else "adamw_torch_fused",
        "weight_decay": settings.get("training.weight_decay", 0.0),
        "max_grad_norm": settings.get("training.max_grad_norm", 1.0),
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def trainer_parts(settings: Settings, model: Any = None) -> dict[str, Any]:
    """Without a `model`, it loads the one that the settings name, in float32."""
    folder = Path(settings["model.path"])
    if model is None:
        model = load_adapted(folder, settings["model.adapter"]) if "model.adapter" in settings else load_model(folder)
    parts = {
        "model": model,
        "processing_class": load_tokenizer(Path(settings.get("model.tokenizer", folder))),
    }
    if rank := settings.get("lora.rank"):
        parts["peft_config"] = peft.LoraConfig(r=rank, lora_alpha=rank, **linear_targets(parts["model"]))
    return parts


def make_online_trainer(settings: Settings, rows: list[Row], reward: Any, micro_batch: int, **extra: Any) -> Any:
    """TRL's GRPO or RLOO, on the prompts in their order."""
    samples = settings["online.samples"]
    arguments = training_arguments(settings, micro_batch, samples) | {
        "num_generations": samples,
        "max_completion_length": settings["online.max_tokens"],
        "temperature": settings.get("online.temperature", 1.0),
        "num_iterations": settings.get("online.reuse", 1),
        "shuffle_dataset": False,
        "router_aux_loss_coef": 0.0,
    }
    names = {"importance": "importance_sampling_level"}
    for key in ("beta", "epsilon", "epsilon_high", "loss_type", "importance", "scale_rewards"):
        if f"objective.{key}" in settings:
            arguments[names.get(key, key)] = settings[f"objective.{key}"]
    is_rloo = settings["objective.algo"] == "rloo"
    return (RLOOTrainer if is_rloo else GRPOTrainer)(
        args=(RLOOConfig if is_rloo else GRPOConfig)(**arguments | extra),
        reward_funcs=reward,
        train_dataset=datasets.Dataset.from_list(rows),
        **trainer_parts(settings),
    )


class PromptedTeacher(torch.nn.Module):  # type: ignore[misc]
    """A teacher for TRL's GKD trainer that sees `start` in place of each text's first `replaced` tokens. It computes
    logits only for the student's positions."""

    def __init__(self, model: Any, start: list[int], replaced: int) -> None:
        super().__init__()
        self.model, self.config, self.start, self.replaced = model, model.config, torch.tensor(start), replaced

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        texts = [
            torch.cat([self.start, ids[mask.bool()][self.replaced :]])
            for ids, mask in zip(input_ids, attention_mask, strict=True)
        ]
        ids, mask = (
            torch.nn.utils.rnn.pad_sequence(each, batch_first=True, padding_side="left")
            for each in (texts, [torch.ones_like(text) for text in texts])
        )
        return self.model(input_ids=ids, attention_mask=mask, logits_to_keep=input_ids.shape[1], use_cache=False)


def make_distillation_trainer(settings: Settings, rows: list[Row], micro_batch: int = 1, **extra: Any) -> Any:
    """TRL's DistillationTrainer for prompts, or its GKD trainer without sampling for `messages`."""
    arguments = training_arguments(settings, micro_batch) | extra
    is_self = settings["model.teacher"] == "self"
    teacher = load_model(Path(settings["model.path" if is_self else "model.teacher"]))
    parts = trainer_parts(settings) | {"train_dataset": datasets.Dataset.from_list(rows)}
    if "messages" not in rows[0]:
        config = DistillationConfig(
            beta=settings.get("objective.divergence", 1.0),
            temperature=settings.get("objective.temperature", 1.0),
            max_completion_length=settings["online.max_tokens"],
            shuffle_dataset=False,
            **arguments,
        )
        return DistillationTrainer(args=config, teacher_model=teacher, **parts)
    beta = settings.get("objective.divergence", 0.0)
    trainer = GKDTrainer(args=GKDConfig(lmbda=0.0, beta=beta, **arguments), teacher_model=teacher, **parts)
    if "model.teacher_system" in settings:
        question = [{"role": "user", "content": "Why?"}]
        system = [{"role": "system", "content": Path(settings["model.teacher_system"]).read_text().rstrip()}]
        plain, taught = (
            parts["processing_class"].apply_chat_template(each, add_generation_prompt=True, return_dict=False)
            for each in (question, system + question)
        )
        while plain and plain[-1] == taught[-1]:
            plain, taught = plain[:-1], taught[:-1]
        trainer.teacher_model = PromptedTeacher(trainer.teacher_model, taught, len(plain))
    return trainer


def make_trainer(settings: Settings, rows: list[Row], micro_batch: int = 1, model: Any = None, **extra: Any) -> Any:
    arguments = training_arguments(settings, micro_batch) | {"max_length": settings.get("data.max_length", 1024)}
    arguments |= extra
    folder = Path(settings["model.path"])
    parts = trainer_parts(settings, model)
    algo = settings.get("objective.algo", "dpo")
    if algo == "sft" and "chosen" in rows[0]:
        rows = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in rows]
    parts["train_dataset"] = datasets.Dataset.from_list(rows)
    if algo == "sft":
        return SFTTrainer(args=SFTConfig(**arguments), **parts)
    if algo == "reward":
        centre = settings.get("objective.center_rewards")
        return RewardTrainer(args=RewardConfig(center_rewards_coefficient=centre, **arguments), **parts)
    if algo in ("kto", "apo_zero_unpaired"):
        # The trainer shuffles once. Undoing that beforehand leaves the rows in their order.
        order = datasets.Dataset.from_dict({"place": range(len(rows))}).shuffle(seed=0)["place"]
        parts["train_dataset"] = datasets.Dataset.from_list([row for _, row in sorted(zip(order, rows, strict=True))])
        weights = {key: settings.get(f"objective.{key}", 1.0) for key in ("desirable_weight", "undesirable_weight")}
        has_copy = not extra.get("precompute_ref_log_probs") and "model.adapter" not in settings
        config = KTOConfig(loss_type=algo, seed=0, **weights, **arguments)
        return KTOTrainer(args=config, ref_model=load_model(folder) if has_copy else None, **parts)
    if algo == "orpo":
        return ORPOTrainer(args=ORPOConfig(beta=settings.get("objective.orpo_lambda", 0.1), **arguments), **parts)
    beta = settings.get("objective.beta", {"dpo_norm": 5.0, "simpo": 2.0}.get(algo, 0.1))
    arguments |= {"beta": beta, "label_smoothing": settings.get("objective.label_smoothing", 0.0)}
    nll = settings.get("objective.sft_weight", 0.0)
    if algo in ("cpo", "simpo"):
        kind, weight = ("sigmoid", 1 + nll) if algo == "cpo" else ("simpo", nll)
        return CPOTrainer(args=CPOConfig(loss_type=kind, cpo_alpha=weight, **arguments), **parts)
    losses = {{"dpo": "sigmoid", "dpo_norm": "sigmoid_norm"}.get(algo, algo): 1.0} | ({"sft": nll} if nll else {})
    needs_copy = not extra.get("precompute_ref_log_probs") and not settings.keys() & {"model.adapter", "lora.rank"}
    reference = load_model(settings.get("model.reference", folder)) if needs_copy else None
    config = DPOConfig(
        loss_type=list(losses), loss_weights=list(losses.values()), router_aux_loss_coef=0.0, **arguments
    )
    return DPOTrainer(args=config, ref_model=reference, **parts)


def step_logs(trainer: Any) -> list[Row]:
    return [line for line in trainer.state.log_history if "loss" in line]


def trained_ids(trainer: Any) -> list[Row]:
    """The ids that TRL's ORPO trains on. It adds a BOS and an EOS of its own, even after a chat template."""
    return [
        {"prompt_ids": row["prompt_input_ids"]}
        | {f"{side}_ids": row[f"{side}_input_ids"][len(row["prompt_input_ids"]) :] for side in ("chosen", "rejected")}
        for row in trainer.train_dataset
    ]


def update_error(start: Any, ours: Any, theirs: Any) -> float:
    """The distance between two models' updates, relative to the size of the second."""
    names = [name for name, _ in start.named_parameters()]
    w0, w, reference = (
        torch.cat([m.get_parameter(name).detach().double().flatten() for name in names]) for m in (start, ours, theirs)
    )
    return float((w - reference).norm() / (reference - w0).norm())


def split_transcript(row: Row) -> Row:
    """An hh-rlhf row with its prompt made explicit. TRL's own cut can fall inside a word."""
    common = next((i for i, (a, b) in enumerate(zip(row["chosen"], row["rejected"], strict=False)) if a != b), None)
    text = row["chosen"][: min(len(row["chosen"]), len(row["rejected"])) if common is None else common]
    end = text.rindex("\n\nAssistant:") + len("\n\nAssistant:")
    return {"prompt": text[:end], "chosen": row["chosen"][end:], "rejected": row["rejected"][end:]}


def expected_ids(tokenizer: Any, row: Row) -> Row:
    """A row with an explicit prompt, rendered by transformers and tokenised by the tokenizers library."""
    prompt = row["prompt"]
    if isinstance(prompt, str):
        texts = [prompt, *(prompt + row[side] + tokenizer.eos_token for side in ("chosen", "rejected"))]
    else:
        options = {"tokenize": False, "tools": row.get("tools"), **row.get("chat_template_kwargs", {})}
        texts = [tokenizer.apply_chat_template(prompt, add_generation_prompt=True, **options)]
        texts += [tokenizer.apply_chat_template(prompt + row[side], **options) for side in ("chosen", "rejected")]
    ids = [tokenizer.backend_tokenizer.encode(text, add_special_tokens=isinstance(prompt, str)).ids for text in texts]
    shared = next((i for i, column in enumerate(zip(*ids, strict=False)) if len(set(column)) > 1), min(map(len, ids)))
    return {"prompt_ids": ids[0][:shared], "chosen_ids": ids[1][shared:], "rejected_ids": ids[2][shared:]}
