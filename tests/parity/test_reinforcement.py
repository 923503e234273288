"""GRPO and RLOO against TRL's trainers, which are handed the rollouts that prefopt sampled."""

import json
import shutil

import families
import peers
import product
import pytest
from test_training import OPTIMIZERS, compare_updates

# The prompts have one length. TRL pads others on the left, which shifts the positions that Ministral scales by.
ROWS = [{"prompt": [{"role": "user", "content": f"What is {number}?"}]} for number in range(8)]
# Some groups tie under these, and the others have up to four different rewards.
JUDGES = [{"check": "regex", "pattern": "e.*e.*e"}, {"check": "regex", "pattern": "[0-9]", "weight": 0.3}]
REUSE = {"online.reuse": 3, "objective.epsilon": 0.02}
VARIANTS = {
    "default": {},
    "grpo": {"objective.loss_type": "grpo"},
    "dr_grpo": {"objective.loss_type": "dr_grpo", "objective.scale_rewards": "none"},
    "batch scale": {"objective.scale_rewards": "batch"},
    "temperature": {"online.temperature": 0.7},
    "kl": {"objective.beta": 0.5, "online.temperature": 1.3},
    "reuse": REUSE | {"objective.epsilon_high": 0.03},
    "reuse with kl": REUSE | {"objective.beta": 0.5, "objective.loss_type": "grpo"},
    "gspo": REUSE | {"objective.importance": "sequence", "objective.loss_type": "grpo", "objective.beta": 0.1},
    "cispo": {"objective.loss_type": "cispo"},
    "cispo with reuse": {"objective.loss_type": "cispo", "online.reuse": 3, "objective.epsilon_high": 1.02},
    "rloo": {"objective.algo": "rloo", "online.samples": 2},
    "rloo with reuse": REUSE | {"objective.algo": "rloo"},
    "rloo without kl": {"objective.algo": "rloo", "objective.beta": 0.0},
}


def with_stopping(folder):
    """Makes a model end a fair share of its answers, and gives it the tiny model's tokenizer."""
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(product.TINY_MODEL / name, folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(470, 509))}))
    return folder


def replay(trainer, episodes):
    """Makes a trainer sample these episodes, and returns a function that gives their rewards."""
    waiting, sampled = list(episodes), []

    def sample(prompt_ids, *_, **__):
        sampled[:] = [waiting.pop(0) for _ in prompt_ids]
        assert [list(ids) for ids in prompt_ids] == [episode["prompt_ids"] for episode in sampled]
        ids = [episode["answer_ids"] for episode in sampled]
        return (ids, None, None) if "GRPO" in type(trainer).__name__ else ids

    trainer._generate_single_turn = sample
    return lambda: [episode["reward"] for episode in sampled]


def compare(tmp_path, model, changes, optimizer):
    rates, tolerance = OPTIMIZERS[optimizer]
    settings = rates | {
        "model.path": with_stopping(model),
        "data.train": product.write_rows(tmp_path / "rows.jsonl", ROWS),
        "objective.algo": "grpo",
        "online.judge": JUDGES,
        "online.samples": 4,
        "online.max_tokens": 12,
        "training.effective_batch_size": 4,
        "training.max_steps": 6,
        # A tied group's KL gradient starts as rounding noise, which AdamW's default epsilon would scale up to a step.
        "training.adam_epsilon": 1e-6 if optimizer == "adamw" else 1e-8,
    }
    settings |= changes
    ours = product.train(settings, tmp_path / "run")

    def reward(**_):
        return rewards()

    trainer = peers.make_online_trainer(
        settings, ROWS, reward, micro_batch=2, adam_epsilon=settings["training.adam_epsilon"]
    )
    rewards = replay(trainer, product.read_rows(tmp_path / "run" / "rollouts.jsonl"))
    trainer.train()
    theirs = peers.step_logs(trainer)
    for a, b in zip(ours, theirs, strict=True):
        assert a["loss"] == pytest.approx(b["loss"], abs=1e-4)
        assert a["grad_norm"] == pytest.approx(b["grad_norm"], rel=1e-3, abs=1e-5)
    if "online.reuse" in settings:
        assert max(line.get("clip_ratio", 0) for line in ours) > 0, "nothing was clipped"
    compare_updates(tmp_path, settings, trainer, tolerance)
    return ours


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant, optimizer):
    ours = compare(tmp_path, peers.make_model(tmp_path / "model", vocab_size=509), VARIANTS[variant], optimizer)
    assert any(line["cut_share"] < 1 for line in ours), "all answers have one length"


@pytest.mark.parametrize("algo", ["grpo", "rloo"])
def test_adapter_against_its_own_start(tmp_path, algo):
    model = with_stopping(peers.make_model(tmp_path / "model", vocab_size=509))
    adapter = peers.make_adapter(model, tmp_path / "adapter", r=4, target_modules="all-linear")
    compare(tmp_path, model, {"model.adapter": adapter, "objective.algo": algo, "objective.beta": 0.3}, "sgd")


@pytest.mark.parametrize("name", families.CASES)
def test_family(tmp_path, name):
    changes = {"online.temperature": 0.8, "objective.beta": 0.1, "training.max_steps": 3}
    compare(tmp_path, peers.make_family(tmp_path / "model", name), changes, "sgd")
