"""Checks the CUDA runner against transformers on a GPU, and measures both. Needs no network, model files or install.

    python bench/gpu.py

The weights are random, in the shapes of two real models. Needs a GPU with 48 GB, and torch, transformers, Triton and
the packages that docs/gpu.md lists. Is laid out to take under eight minutes. `--device cpu` runs a tiny shape in
Triton's interpreter, which tests this script and measures nothing.
"""

# The environment and the path must be set before the imports.
# ruff: noqa: E402

import argparse
import os
import sys
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--only", default="", help="a part of the name of the shapes to run")
if __name__ == "__main__":
    os.environ["TRITON_INTERPRET"] = str(int(parser.parse_args().device == "cpu"))
    sys.path[:0] = map(str, Path(__file__).resolve().parents[1].glob("*/*/src"))

import gc
import re
import sysconfig
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import transformers
import triton
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from mortise_compiler.fsm import TokenTrie, build_tables
from mortise_compiler.lowering import lower
from mortise_grammar.constraint import Constraint, Regex
from mortise_grammar.index import FsmIndex
from mortise_grammar.matchers import create_matcher
from mortise_grammar.vocabulary import Vocabulary
from mortise_model.files import ModelFiles, one_line
from mortise_model.tokens import Tokens
from mortise_worker.engine.chunks import Chunk, pages_for
from mortise_worker.engine.core import Engine
from mortise_worker.engine.interfaces import Limits
from mortise_worker.engine.request import Request, Sampling
from mortise_worker.model.architecture import Architecture
from mortise_worker.runners.cuda.check import compare_logits, logits_on_host
from mortise_worker.runners.cuda.plan import plan_cuda
from mortise_worker.settings import ModelSettings

WIDTHS = ["vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"]
RECORD = r'\{"name": "[A-Za-z ]{1,24}", "size": [0-9]{1,4}, "unit": "(kg|litre|metre)"\}\n'
# Forces nothing, so that its steps have as many tokens as free ones.
WORDS = r"[A-Za-z ,.]+\n"
CASES = {
    "Free": None,
    "Words, FSM index": (WORDS, "fsm"),
    "Words, grammar text": (WORDS, "cfg"),
    "Records, FSM index": (RECORD, "fsm"),
    "Records, grammar text": (RECORD, "cfg"),
}
# These are also measured with drafts, in the smallest batch.
DRAFTED = ["Records, FSM index", "Records, grammar text"]
DRAFT_TOKENS = 8
# A measurement is repeated until it has taken this long, after one run that is not counted.
SECONDS = 1.5


def shape(family: str, layers: int, *widths: int, **more: object) -> dict:
    return {"model_type": family, "num_hidden_layers": layers, **dict(zip(WIDTHS, widths, strict=True)), **more}


@dataclass(frozen=True)
class Workload:
    shapes: dict[str, dict]
    dtype: str
    batches: tuple[int, ...]
    prompt_tokens: int
    reply_tokens: int
    step_tokens: int
    # Past the sliding window.
    checked_tokens: int
    seconds: float


WORKLOADS = {
    "cuda": Workload(
        {
            "Mistral-7B": shape("mistral", 32, 32768, 4096, 14336, 32, 8, sliding_window=4096),
            "SmolLM2-1.7B": shape("llama", 24, 49152, 2048, 8192, 32, 32, tie_word_embeddings=True),
        },
        *("bfloat16", (1, 32, 128), 128, 128, 2048, 4200, SECONDS),
    ),
    "cpu": Workload(
        {"Tiny": shape("mistral", 1, 320, 32, 64, 2, 1, sliding_window=20)}, "float16", (2,), 4, 14, 24, 36, 0
    ),
}


def save_tokenizer(folder: Path, size: int) -> None:
    """Trained on Python's library, as the cost of a mask depends on the vocabulary being like a real one."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<end>"], initial_alphabet=alphabet, show_progress=False
    )
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("**/*.py" if size > 1000 else "abc.py"))[:1500]
    tokenizer.train_from_iterator((source.read_text(errors="ignore") for source in sources), trainer)
    tokenizer.save(str(folder / "tokenizer.json"))


@contextmanager
def in_float32(model: torch.nn.Module) -> Iterator[None]:
    """Widens each part only while it runs, as the whole would not fit."""

    def widen(part: torch.nn.Module, _: object) -> None:
        part.weight.data = part.weight.data.float()

    def narrow(part: torch.nn.Module, *_: object) -> None:
        part.weight.data = part.weight.data.to(dtype)

    dtype = model.dtype
    with ExitStack() as hooks:
        for part in model.modules():
            if hasattr(part, "weight"):
                hooks.enter_context(part.register_forward_pre_hook(widen))
                hooks.enter_context(part.register_forward_hook(narrow))
        yield


class Subject:
    """One set of random weights, in transformers and in Mortise."""

    def __init__(self, fields: dict, workload: Workload, device: torch.device) -> None:
        self.workload, self.device = workload, device
        config = transformers.AutoConfig.for_model(**fields, max_position_embeddings=8192, eos_token_id=0)
        with tempfile.TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            save_tokenizer(Path(folder), config.vocab_size)
            self.architecture = Architecture.read(ModelFiles(folder))
            self.tokens = Tokens.read(ModelFiles(folder), config.vocab_size)
        self.vocabulary = Vocabulary(self.tokens.definition, [0], config.vocab_size)
        trie = TokenTrie(self.vocabulary.spellings)
        self.grammars = {
            line: lower(Constraint(Regex(f"({line}){count}", "regex")), {})
            for line, count in [(RECORD, f"{{{workload.reply_tokens // 8}}}"), (WORDS, "{9,}")]
        }
        self.indexes = {
            line: FsmIndex(build_tables(grammar.regular, trie), self.vocabulary)
            for line, grammar in self.grammars.items()
        }

        torch.manual_seed(0)
        with device:
            self.peer = transformers.AutoModelForCausalLM.from_config(config, dtype=workload.dtype).eval()
        self.peer.generation_config = transformers.GenerationConfig(do_sample=False, pad_token_id=0)
        tensors = self.peer.state_dict()
        tensors["lm_head.weight"][0] = 0  # so that no free reply ends early
        settings = ModelSettings("random", dtype=workload.dtype, runner="cuda")
        limits = Limits(max(workload.batches), workload.step_tokens, workload.checked_tokens, DRAFT_TOKENS)
        self.plan = plan_cuda(self.architecture, settings, limits, device)
        pages = max(workload.batches) * (pages_for(workload.prompt_tokens + workload.reply_tokens) + 1)
        source = SimpleNamespace(read=lambda name, _: tensors[name])
        self.loaded = self.plan.load(source, max(pages, pages_for(workload.checked_tokens)))
        self._random = np.random.default_rng(0)

    def prompts(self, count: int, length: int = 0) -> list[list[int]]:
        """New ones each time, so that no prefix cache helps."""
        return self._random.integers(1, self.vocabulary.size, (count, length or self.workload.prompt_tokens)).tolist()

    @torch.no_grad()
    def logit_errors(self) -> tuple[float, float]:
        """Ours, over a long prompt in chunks, a forced run and single tokens, and transformers' in the same type.

        Both are against one pass of transformers in float32.
        """
        length = self.workload.checked_tokens
        (tokens,), pages = self.prompts(1, length), list(range(pages_for(length)))[::-1]
        starts = [*range(0, length - 8, self.workload.step_tokens), length - 8, length - 2, length - 1]
        ends = [*starts[1:], length]
        chunks = [Chunk(tokens[at:end], at, pages, 1) for at, end in zip(starts, ends, strict=True)]
        ours = [logits_on_host(self.loaded.runner, [chunk]) for chunk in chunks]
        last = torch.tensor(ends, device=self.device) - 1

        def peer() -> np.ndarray:
            output = self.peer(torch.tensor([tokens], device=self.device), logits_to_keep=last, use_cache=False)
            return output.logits[0].float().cpu().numpy()

        with in_float32(self.peer):
            exact = peer()
        return compare_logits(np.concatenate(ours), exact), median((peer() - exact).std(axis=1) / exact.std(axis=1))

    def start(
        self, batch: int, case: tuple[str, str] | None, sampling: Sampling, drafts: bool = False
    ) -> tuple[Engine, list]:
        limits = self.loaded.limits if drafts else replace(self.loaded.limits, draft_tokens=0)
        engine, sequences = Engine(replace(self.loaded, limits=limits), self.tokens.token_set), []
        for prompt in self.prompts(batch):
            index = self.indexes[case[0]] if case and case[1] == "fsm" else None
            matcher = case and create_matcher(self.vocabulary, self.grammars[case[0]].text, index)
            watch = case is not None and case[0] == RECORD  # as the gateway asks for JSON
            request = engine.check(Request(prompt, self.workload.reply_tokens, sampling, watch=watch))
            sequences.append(engine.prepare(request, matcher, lambda _: None))
            engine.add(sequences[-1])
        return engine, sequences

    def mortise(self, batch: int, case: tuple[str, str] | None, drafts: bool, steps: list[float]) -> int:
        """Adds the seconds of each step in which the whole batch decodes to `steps`."""
        engine, sequences = self.start(batch, case, Sampling(), drafts)
        while engine.busy:
            decoding = all(one.request.timeline.prefilled and not one.done for one in sequences)
            began = time.perf_counter()
            engine.step()
            if decoding:
                steps.append(time.perf_counter() - began)
        replies = [sequence.tokens[self.workload.prompt_tokens :] for sequence in sequences]
        for sequence, reply in zip(sequences, replies, strict=True):
            if sequence.error:
                raise sequence.error
            lines = b"".join(self.vocabulary.token_bytes[token] for token in reply).splitlines(keepends=True)
            if case and not all(re.fullmatch(case[0].encode(), line) for line in lines[:-1]):
                raise SystemExit(f"A reply does not fit its constraint: {lines}")
        return sum(map(len, replies))

    def synchronisations(self) -> int:
        """In a step with masks, the watch, penalties and top_p: waits for an event, and all that torch warns of."""
        sampling = Sampling(temperature=1, top_p=0.9, repetition_penalty=1.1, presence_penalty=1)
        engine, _ = self.start(2, (RECORD, "cfg"), sampling)
        engine.step()
        torch.cuda.set_sync_debug_mode("warn")
        counted = patch.object(torch.cuda.Event, "synchronize", autospec=True, side_effect=torch.cuda.Event.synchronize)
        with warnings.catch_warnings(record=True) as caught, counted as waits:
            warnings.simplefilter("always")
            engine.step()
        torch.cuda.set_sync_debug_mode("default")
        return waits.call_count + sum("synchronizing" in str(warning.message) for warning in caught)

    def generate(self, batch: int) -> int:
        ids = torch.tensor(self.prompts(batch), device=self.device)
        output = self.peer.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=self.workload.reply_tokens)
        return output[:, ids.shape[1] :].cpu().numel()

    @contextmanager
    def continuous_batching(self) -> Iterator[Callable[[int], int]]:
        """Its cache and graphs are made once, outside the timing."""
        sizes = {"max_memory_percent": 0.5} if self.device.type == "cuda" else {"num_blocks": 16}
        options = transformers.ContinuousBatchingConfig(max_batch_tokens=self.workload.step_tokens, **sizes)
        endless = transformers.GenerationConfig(do_sample=False, eos_token_id=-1, pad_token_id=0)
        with self.peer.continuous_batching_context_manager(endless, continuous_batching_config=options) as manager:

            def run(batch: int) -> int:
                manager.add_requests(self.prompts(batch), max_new_tokens=self.workload.reply_tokens)
                results = [manager.get_result(timeout=60) for _ in range(batch)]
                if failures := [
                    result.error if result else "no reply" for result in results if not result or result.error
                ]:
                    raise RuntimeError(failures[0])
                return sum(len(result.generated_tokens) for result in results)

            yield run

    def step_bytes(self, batch: int) -> float:
        """What a step in the middle of the replies has to read: the matrices once, and each reply's keys and values."""
        matrices = (self.architecture.layer_weights + self.architecture.table_weights) * self.peer.dtype.itemsize
        return matrices + batch * (self.workload.prompt_tokens + self.workload.reply_tokens / 2) * self.plan.token_bytes


def rate(run: Callable[[], int], seconds: float) -> float:
    if seconds:
        run()
    began, count = time.perf_counter(), run()
    while time.perf_counter() - began < seconds:
        count += run()
    return count / (time.perf_counter() - began)


def bandwidth(device: torch.device) -> float:
    """Bytes read and written in a second by a plain copy."""
    source = torch.rand(2**29 if device.type == "cuda" else 2**16, device=device)
    target = torch.empty_like(source)

    def copy() -> int:
        for _ in range(16):
            target.copy_(source)
        target[0].item()
        return 32 * source.nbytes

    return rate(copy, 0.2)


def measure(subject: Subject, limit: float) -> None:
    batches, seconds = subject.workload.batches, subject.workload.seconds
    peers = {batch: [rate(lambda batch=batch: subject.generate(batch), seconds)] for batch in batches}
    print("| Batch | Mortise | Tokens/s | Of the faster peer | ms a step | Of a free step | Of the bandwidth limit |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    ours = {}
    for batch in batches:
        runs = [(name, False) for name in CASES] + [(name, True) for name in DRAFTED if batch == batches[0]]
        for name, drafts in runs:
            steps = []
            speed = rate(partial(subject.mortise, batch, CASES[name], drafts, steps), seconds)
            ours[batch, f"{name}, drafts" if drafts else name] = speed, median(steps)
    failure = None
    try:
        with subject.continuous_batching() as run:
            for batch in batches:
                peers[batch].append(rate(lambda batch=batch: run(batch), seconds))
    except Exception as error:  # a peer's fault must not cost the other figures
        failure = one_line(error)
    for (batch, name), (speed, step) in ours.items():
        print(
            f"| {batch} | {name} | {speed:,.0f} | {speed / max(peers[batch]):.2f}x | {1000 * step:.2f} "
            f"| {step / ours[batch, 'Free'][1]:.0%} | {subject.step_bytes(batch) / limit / step:.0%} |"
        )
    print("\n| Batch | `generate`, tokens/s | Continuous batching, tokens/s |\n|--:|--:|--:|")
    for batch, (static, *continuous) in peers.items():
        print(f"| {batch} | {static:,.0f} | {f'{continuous[0]:,.0f}' if continuous else f'failed: {failure}'} |")


def main(options: argparse.Namespace) -> None:
    device, workload, began = torch.device(options.device), WORKLOADS[options.device], time.perf_counter()
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU. --device cpu tests this script without one.")
    limit = bandwidth(device)
    print(
        f"{torch.cuda.get_device_name() if device.type == 'cuda' else 'CPU, interpreted'}, {limit / 1e9:,.0f} GB/s. "
        f"torch {torch.__version__}, transformers {transformers.__version__}, Triton {triton.__version__}. "
        f"{workload.dtype}, greedy, {workload.prompt_tokens} tokens in and {workload.reply_tokens} out. "
        "Rates include the prefill, and the peers are unconstrained."
    )
    for name, fields in workload.shapes.items():
        if options.only.lower() in name.lower():
            subject = Subject(fields, workload, device)
            ours, theirs = subject.logit_errors()
            print(
                f"\n## {name}\n\nThe logits are within {ours:.2%} of float32, and transformers' within {theirs:.2%}.\n"
            )
            if device.type == "cuda":
                print(f"Synchronisations in a step: {subject.synchronisations()}.\n")
            measure(subject, limit)
            del subject
            gc.collect()
            torch.cuda.empty_cache()
    print(f"\nTook {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main(parser.parse_args())
