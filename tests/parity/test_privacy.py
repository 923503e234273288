"""The accountant against Google's dp-accounting, and the clipped gradients against Opacus."""

import itertools
import json

import dp_accounting
import opacus_dpo
import peers
import product
import pytest
import torch
from dp_accounting.pld import PLDAccountant


def their_epsilon(rate, noise, steps, delta):
    step = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
    return PLDAccountant().compose(step, steps).get_epsilon(delta)


def ask(rate, steps, delta, flag, value):
    flags = {"--sample-rate": rate, "--steps": steps, "--delta": delta, flag: value}
    return json.loads(product.call("privacy", "--json", *(f"{name}={each}" for name, each in flags.items())))


RUNS = [(1, 1), (0.3, 20), (0.03, 1), (0.03, 1000), (0.001, 100), (0.001, 30000), (0.0001, 200000)]


@pytest.mark.parametrize(("run", "noise", "delta"), list(itertools.product(RUNS, (0.6, 1.1, 4), (1e-5, 1e-8))))
def test_epsilon(run, noise, delta):
    rate, steps = run
    ratio = ask(rate, steps, delta, "--noise-multiplier", noise)["epsilon"] / their_epsilon(rate, noise, steps, delta)
    print(f"ratio {ratio:.6f}")
    assert 0.9999 < ratio < 1.01


@pytest.mark.parametrize(("run", "target"), list(itertools.product(RUNS[:2] + RUNS[3:6:2], (1, 8))))
def test_noise(run, target):
    rate, steps = run
    noise = ask(rate, steps, 1e-6, "--epsilon", target)["noise_multiplier"]
    assert 0.99 * target < their_epsilon(rate, noise, steps, 1e-6) < 1.0001 * target


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(("weights", "clip_norm"), [("lora", 0.5), ("lora", 3.0), ("tied", 1.0), ("untied", 7.0)])
def test_clipped_gradients(tmp_path, weights, clip_norm):
    base = peers.make_model(tmp_path / "base", vocab_size=509, tie_word_embeddings=weights == "tied")
    settings = {
        "model.path": base,
        "model.tokenizer": product.TINY_MODEL,
        "data.train": product.OWN_ROWS,
        "data.max_rows": 6,
        "data.shuffle": True,
        "training.effective_batch_size": 6,
        "training.max_steps": 3,
        "training.optimizer": "sgd",
        "training.learning_rate": 0.1,
        "training.lr_scheduler": "constant",
        "privacy.dp_enabled": True,
        "privacy.noise_multiplier": 0,
        "privacy.insecure_seed": 1,
        "privacy.per_sample_max_grad_norm": clip_norm,
    }
    if weights == "lora":
        settings["model.adapter"] = peers.make_adapter(base, tmp_path / "adapter", r=4, target_modules="all-linear")

    def load(folder):
        return peers.load_adapted(base, folder) if weights == "lora" else peers.load_model(folder)

    start = settings.get("model.adapter", base)
    theirs = load(start)
    optimizer = torch.optim.SGD([each for each in theirs.parameters() if each.requires_grad], lr=0.1)
    losses = opacus_dpo.train(theirs, optimizer, product.token_ids(settings), 3, 2, clip_norm, 0)
    steps = product.train(settings, tmp_path / "run")
    assert [step["loss"] for step in steps] == pytest.approx(losses, abs=1e-4)
    error = peers.update_error(
        load(start), load(tmp_path / "run" / ("adapter" if weights == "lora" else "model")), theirs
    )
    print(f"update error {error:.1e}")
    assert error < 1e-3
