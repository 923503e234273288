"""Real servers on the loopback interface, for the length of a test."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from product import ROOT

LLAMA_CPP = Path(os.environ.get("PREFOPT_LLAMA_CPP", ROOT / ".deps" / "last-env" / "bin"))
needs_ollama = pytest.mark.skipif(not shutil.which("ollama"), reason="Ollama is not on the PATH")


def ask(url: str, body: Any = None) -> Any:
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as reply:
            text = reply.read()
    except urllib.error.HTTPError as error:
        error.add_note(error.read().decode(errors="replace"))
        raise
    return json.loads(text) if text.startswith(b"{") else text


@contextlib.contextmanager
def serve(command: Callable[[int], list[Any]], health: str = "/health") -> Iterator[str]:
    """Runs the command for a free port, and gives the server's URL once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(list(map(str, command(port))), stdout=log, stderr=log, start_new_session=True)
        try:
            deadline = time.monotonic() + 300
            while server.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    ask(url + health)
                    break
                time.sleep(0.05)
            else:
                log.seek(0)
                raise RuntimeError(log.read().decode(errors="replace")[-1500:])
            yield url
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, 9)
            server.wait()


def llama_server(file: Path, context: int = 256) -> contextlib.AbstractContextManager[str]:
    """With keys and values in float32, so that nothing is rounded."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-np", 1, "-c", context, "--no-warmup", "--no-webui"]
    return serve(lambda port: [LLAMA_CPP / "llama-server", "-m", file, "--host", "127.0.0.1", "--port", port, *exact])


def ollama_server(models: Path) -> contextlib.AbstractContextManager[str]:
    variables = [f"HOME={models}", f"OLLAMA_MODELS={models}", "OLLAMA_NO_CLOUD=1", "OLLAMA_MAX_LOADED_MODELS=1"]
    return serve(lambda port: ["env", f"OLLAMA_HOST=127.0.0.1:{port}", *variables, "ollama", "serve"], "/")


def create_in_ollama(url: str, folder: Path) -> None:
    """Makes the model `tuned` from the folder's Modelfile."""
    variables = os.environ | {"OLLAMA_HOST": url}
    subprocess.run(["ollama", "create", "tuned"], cwd=folder, env=variables, check=True, capture_output=True)
