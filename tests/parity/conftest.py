import os
from pathlib import Path

import pytest

HUB = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm3": "HuggingFaceTB/SmolLM3-3B",
    "olmo2": "allenai/OLMo-2-0425-1B-Instruct",
    "granite-moe": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "granite4": "ibm-granite/granite-4.0-350m",
}


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also download and run models of 1B and 3B parameters")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["PREFOPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("PREFOPT_TEST_DATA")
    if not folder:
        pytest.skip("PREFOPT_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def hub_model():
    from huggingface_hub import snapshot_download

    def fetch(name, weights=False):
        patterns = ["config.json", "generation*.json", "special*.json", "tokenizer*.json", "*.jinja"]
        try:
            return Path(snapshot_download(HUB[name], allow_patterns=patterns + ["model*.safetensors*"] * weights))
        except OSError as error:
            pytest.skip(f"the hub does not serve {HUB[name]}: {error}")

    return fetch


@pytest.fixture(scope="session")
def smollm2(hub_model):
    return hub_model("smollm2", weights=True)
