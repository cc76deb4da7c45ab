"""How far quantised weights move a model's predictions: the KL divergence from the exact model, beside llama.cpp's.

    python bench/divergence.py --llama-perplexity PATH --gguf MODEL-Q8_0.gguf --gguf MODEL-Q4_0.gguf

The text is cut into chunks of 512 tokens, and the predictions in the second half of each are compared with those of
`--dtype float32`. llama.cpp reads the same tokens and the same exact predictions from a file, and both sides use its
formula. The default text is the extraction tasks with their answers. It takes a minute or two on the 135M.
"""

import argparse
import json
import os
import random
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from orders import MODEL
from serving import MIB, note, print_table
from tokenizers import Tokenizer

from mortise_model.files import ModelFiles
from mortise_worker.engine.chunks import Chunk, pages_for
from mortise_worker.loading import load_model
from mortise_worker.settings import ModelSettings

CHUNK = 512
SCORED = CHUNK // 2 - 1
# llama.cpp leaves out the tokens whose exact log-probability is below this.
FLOOR = -16.0
MODES = {"Mortise, the default": None, "Mortise, `int8`": "int8", "Mortise, `int4`": "int4"}


def tasks_text() -> str:
    lines = (Path(__file__).parent / "data" / "extraction.jsonl").read_text(encoding="utf-8").splitlines()
    tasks = [task for task in map(json.loads, lines) if "answer" in task]
    random.Random(0).shuffle(tasks)
    return "\n\n".join(f"{task['messages'][-1]['content']}\n{json.dumps(task['answer'])}" for task in tasks)


def predictions(runner, chunks: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the log-probabilities at the scored positions of each chunk."""
    for tokens in chunks:
        logits = runner.step([Chunk(tokens[:-1].tolist(), 0, list(range(pages_for(CHUNK))), SCORED)])
        logits = logits - logits.max(axis=1, keepdims=True)
        yield logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def write_for_llama(path: Path, chunks: np.ndarray, exact: list[np.ndarray]) -> None:
    """Writes the file of `--kl-divergence-base`: each row is a step and a start, and then 16 bits for each token."""
    size, least = exact[0].shape[1], FLOOR - 1
    step = -least / 65535
    with path.open("wb") as file:
        file.write(b"_logits_" + np.array([CHUNK, size, len(chunks), *chunks.flat], np.int32).tobytes())
        for rows in exact:
            packed = np.zeros((SCORED, 4 + size + size % 2), np.uint16)
            packed[:, :4] = np.array([step, least], np.float32).view(np.uint16)
            packed[:, 4 : 4 + size] = np.rint((np.maximum(rows, least) - least) / step)
            file.write(packed.tobytes())


def our_cells(runner, chunks: np.ndarray, exact: list[np.ndarray]) -> list[str]:
    divergences, same = [], []
    for ours, theirs in zip(predictions(runner, chunks), exact, strict=True):
        divergences.extend((np.exp(theirs) * (theirs - ours) * (theirs > FLOOR)).sum(axis=1, dtype=np.float64))
        same.extend(ours.argmax(axis=1) == theirs.argmax(axis=1))
    error = np.std(divergences) / np.sqrt(len(divergences))
    return cells(runner.weight_bytes, np.mean(divergences), error, 100 * np.mean(same))


def llama_cells(options: argparse.Namespace, gguf: Path, base: Path) -> list[str]:
    command = [options.llama_perplexity, "-m", gguf, "-c", CHUNK, "-b", CHUNK, "-t", options.threads]
    command += ["--kl-divergence", "--kl-divergence-base", base]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if not (found := re.search(r"Mean +KLD: +(\S+) ± +(\S+).*Same top p: +(\S+)", output.stdout, re.DOTALL)):
        raise RuntimeError(f"llama.cpp gave no divergence:\n{output.stderr[-2000:]}")
    return cells(gguf.stat().st_size, *map(float, found.groups()))


def cells(size: int, divergence: float, error: float, same_percent: float) -> list[str]:
    return [f"{size / MIB:,.0f}", f"{divergence:.5f} ± {error:.5f}", f"{same_percent:.1f}%"]


def main(options: argparse.Namespace) -> None:
    def load(**settings: str | None):
        note(f"Loading {settings}.")
        chosen = ModelSettings(
            options.model, runner="native", context_length=CHUNK, threads=options.threads, **settings
        )
        return load_model(chosen).engine.runner

    text = options.text.read_text(encoding="utf-8") if options.text else tasks_text()
    tokens = Tokenizer.from_file(str(ModelFiles(options.model).find("tokenizer.json"))).encode(text).ids
    if not (count := min(options.chunks, len(tokens) // CHUNK)):
        raise SystemExit(f"The text needs at least {CHUNK} tokens.")
    chunks = np.reshape(tokens[: count * CHUNK], (count, CHUNK))
    exact = list(predictions(load(dtype="float32"), chunks))
    rows = [[name, *our_cells(load(quantization=mode), chunks, exact)] for name, mode in MODES.items()]
    with tempfile.TemporaryDirectory() as folder:
        write_for_llama(base := Path(folder, "exact"), chunks, exact)
        for gguf in options.gguf:
            note(f"Running {gguf.name}.")
            rows.append([f"llama.cpp, {gguf.stem.rpartition('-')[2]}", *llama_cells(options, gguf, base)])
    print(f"{options.model}, over {count * SCORED:,} predictions.\n")
    print_table(["Weights", "MiB", "KL divergence", "Same likeliest token"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--llama-perplexity", default="llama-perplexity", help="the program")
    parser.add_argument("--gguf", type=Path, action="append", default=[], help="for llama.cpp, as NAME-TYPE.gguf")
    parser.add_argument("--text", type=Path, help="a file to use instead of the extraction tasks")
    parser.add_argument("--chunks", type=int, default=8, help="the most to use")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    main(parser.parse_args())
