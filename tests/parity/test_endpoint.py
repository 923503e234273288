"""A judge that is a chat endpoint, against llama.cpp's real server."""

import json

import product
from servers import llama_server


def test_llama_server_judges_a_comparison(tmp_path, smollm2):
    product.call("export", smollm2, tmp_path / "judge.gguf", "--gguf", "q8_0")
    (tmp_path / "prompts.txt").write_text("What is the capital of France?\nWhat is 2 plus 2?\nName a fruit.\n")
    with llama_server(tmp_path / "judge.gguf", context=1024) as url:
        judge = json.dumps({"url": f"{url}/v1", "model": "judge"})
        flags = ["--prompts", tmp_path / "prompts.txt", "--max-tokens", "10", "-o", tmp_path / "page.html", "--json"]
        result = json.loads(product.call("compare", product.TINY_MODEL, smollm2, "--judge", judge, *flags))
    print(result)
    assert result["wins"] + result["ties"] + result["losses"] == 3
