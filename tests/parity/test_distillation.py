"""Distillation against TRL's trainers: GKD on the rows' answers, and DistillationTrainer on prefopt's own samples."""

import peers
import product
import pytest
from test_reinforcement import ROWS, replay, with_stopping
from test_training import OPTIMIZERS, compare_updates

CONVERSATIONS = [{"messages": row["prompt"] + row["chosen"]} for row in product.read_rows(product.OWN_ROWS)[:8]]


def compare(tmp_path, rows, changes, optimizer, teacher=None):
    rates, tolerance = OPTIMIZERS[optimizer]
    settings = rates | {
        "model.path": with_stopping(peers.make_model(tmp_path / "model", vocab_size=509)),
        "model.teacher": with_stopping(
            teacher or peers.make_model(tmp_path / "teacher", vocab_size=509, hidden_size=56)
        ),
        "data.train": product.write_rows(tmp_path / "rows.jsonl", rows),
        "objective.algo": "distill",
        "training.effective_batch_size": 4,
        "training.max_steps": 6,
    }
    settings |= changes
    if settings["model.teacher"] == "self" and optimizer == "sgd":
        settings["model.adapter"] = peers.make_adapter(
            settings["model.path"], tmp_path / "adapter", r=4, target_modules="all-linear"
        )
    ours = product.train(settings, tmp_path / "run")
    trainer = peers.make_distillation_trainer(settings, rows, micro_batch=2)
    if "model.adapter" in settings:  # `self` is the starting model with its adapter.
        trainer.teacher_model.model = peers.load_adapted(settings["model.path"], settings["model.adapter"]).eval()
    if rows is ROWS:
        replay(trainer, product.read_rows(tmp_path / "run" / "rollouts.jsonl"))
    trainer.train()
    for a, b in zip(ours, peers.step_logs(trainer), strict=True):
        assert a["loss"] == pytest.approx(b["loss"], abs=1e-4)
        assert a["grad_norm"] == pytest.approx(b["grad_norm"], rel=1e-3)
    compare_updates(tmp_path, settings, trainer, tolerance)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("changes", [{}, {"objective.divergence": 0.5}, {"objective.divergence": 1.0}], ids=str)
def test_answers(tmp_path, changes, optimizer):
    compare(tmp_path, CONVERSATIONS, changes, optimizer)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    "changes", [{}, {"objective.divergence": 0.0, "objective.temperature": 2.0}, {"objective.divergence": 0.2}], ids=str
)
def test_samples(tmp_path, changes, optimizer):
    compare(tmp_path, ROWS, changes | {"online.max_tokens": 12}, optimizer)


@pytest.mark.parametrize("name", ["gemma4_text", "granite", "qwen3_5_moe_text"])
def test_teacher_of_another_family(tmp_path, name):
    """Gemma caps its logits, and Granite scales them."""
    changes = {"online.max_tokens": 12, "objective.temperature": 0.7}
    compare(tmp_path, ROWS, changes, "sgd", peers.make_family(tmp_path / "teacher", name))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_system_prompt(tmp_path, optimizer):
    (tmp_path / "system.txt").write_text("You are terse.\nAnswer in a word, and never explain.\n")
    changes = {"model.teacher": "self", "model.teacher_system": tmp_path / "system.txt"}
    compare(tmp_path, CONVERSATIONS, changes, optimizer)
