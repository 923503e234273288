import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("PREFOPT_TEST_DATA")
    if not folder:
        pytest.skip("PREFOPT_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def smollm2():
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
        )
    except OSError as error:
        pytest.skip(f"the hub does not serve SmolLM2: {error}")
