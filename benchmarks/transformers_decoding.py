"""Times the passes of transformers' sampling on one left-padded batch. Reads its job from standard input."""

import itertools
import json
import statistics
import sys
import time

import torch
import transformers


class PassClock:
    """A streamer, which `generate` hands each pass's tokens on the host."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def main() -> None:
    job = json.load(sys.stdin)
    device, prompts = job["device"], job["prompts"]
    model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.bfloat16, device_map=device)
    longest = max(map(len, prompts))
    ids = torch.tensor([[0] * (longest - len(prompt)) + prompt for prompt in prompts], device=device)
    mask = torch.tensor([[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=device)
    clock = PassClock()
    model.generate(
        ids, attention_mask=mask, max_new_tokens=job["tokens"], do_sample=True, top_k=0, pad_token_id=0, streamer=clock
    )
    print(json.dumps(statistics.median(end - begin for begin, end in itertools.pairwise(clock.times[1:]))))


if __name__ == "__main__":
    main()
