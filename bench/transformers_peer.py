"""The load benchmark's peer: transformers' `generate` with outlines, called directly, in static batches.

`load.py` runs it as a process of its own. Each line of input is a job, and each line of output the job's result.
"""

import json
import sys
import time
from functools import cache

import outlines
import torch
from orders import MAX_TOKENS, SCHEMA, conversation
from outlines.types import JsonSchema
from transformers import AutoModelForCausalLM, AutoTokenizer

DTYPES = ["float32", "bfloat16"]
TYPICAL_REPLY_TOKENS = 55


class Peer:
    def __init__(self, source: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(source)
        self._models = {dtype: AutoModelForCausalLM.from_pretrained(source, dtype=dtype) for dtype in DTYPES}
        self._generator = cache(self._warm_generator)
        self._fastest_dtype = cache(lambda batch: min(DTYPES, key=lambda dtype: self._estimate(dtype, batch)))

    def run(self, concurrency: int, seeds: list[int]) -> dict:
        dtype = self._fastest_dtype(concurrency)
        generator = self._generator(dtype)
        prompts, texts = list(map(self._prompt, seeds)), []
        began = time.perf_counter()
        for first in range(0, len(prompts), concurrency):
            texts += generator.batch(prompts[first : first + concurrency], max_new_tokens=MAX_TOKENS, do_sample=False)
        seconds = time.perf_counter() - began
        replies = [
            {"text": text, "prompt_tokens": self._length(prompt), "completion_tokens": self._length(text)}
            for prompt, text in zip(prompts, texts, strict=True)
        ]
        return {"seconds": seconds, "replies": replies, "dtype": dtype}

    def _warm_generator(self, dtype: str):
        model = outlines.from_transformers(self._models[dtype], self._tokenizer)
        generator = outlines.Generator(model, JsonSchema(SCHEMA))
        generator.batch([self._prompt(0)], max_new_tokens=MAX_TOKENS, do_sample=False)
        return generator

    @torch.inference_mode()
    def _estimate(self, dtype: str, batch: int) -> float:
        """Seconds for one batch, from a short prefill and a decoding step. A trial in a slow type takes minutes."""

        def seconds(rows: int, columns: int) -> float:
            began = time.perf_counter()
            self._models[dtype](torch.ones(rows, columns, dtype=torch.long), logits_to_keep=1)
            return time.perf_counter() - began

        prefill, step = (min(seconds(*shape) for _ in range(3)) for shape in [(1, 128), (batch, 1)])
        return batch * self._length(self._prompt(0)) * prefill / 128 + TYPICAL_REPLY_TOKENS * step

    def _prompt(self, seed: int) -> str:
        return self._tokenizer.apply_chat_template(conversation(seed), tokenize=False, add_generation_prompt=True)

    def _length(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))


if __name__ == "__main__":
    peer = Peer(sys.argv[1])
    for line in sys.stdin:
        print(json.dumps(peer.run(**json.loads(line))), flush=True)
