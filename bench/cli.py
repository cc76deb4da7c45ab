"""How soon the client commands are done, beside Python's own start and the OpenAI SDK, and a batch's memory.

    python bench/cli.py

The gateway and the compiler are real, and the worker answers at once, so a command's time is nearly all its own.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from tests.support.processes import MORTISE, Process, free_port, grpc_service
from tests.support.server import serving

ROUNDS = 5
BATCH_SIZES = (500, 5000)
SDK = """import openai
openai.OpenAI().chat.completions.create(
    model="any", messages=[{"role": "user", "content": "Hi"}], response_format={"type": "json_object"}
)"""
# In a small process of its own, as a child's peak of memory starts at its parent's.
TIMER = """import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)"""
COMMANDS = {
    "`python -c pass`": [sys.executable, "-c", "pass"],
    "`mortise --help`": [*MORTISE, "--help"],
    "`mortise ask --json`": [*MORTISE, "ask", "Hi", "--json"],
    "`mortise check`": [*MORTISE, "check", "schema.yaml"],
    "`mortise schema`": [*MORTISE, "schema", "schema.yaml"],
    "The OpenAI SDK, with the request of `ask`": [sys.executable, "-c", SDK],
}


def measure(command: list[str], folder: str) -> tuple[float, float, float]:
    """Seconds on the clock and of processor time, and the peak of memory in MiB."""
    done = subprocess.run([sys.executable, "-Sc", TIMER, *command], cwd=folder, input=b"", stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{command} failed")
    clock, processor, memory = map(float, done.stdout.split()[-3:])
    return clock, processor, memory


def report(folder: str) -> None:
    Path(folder, "schema.yaml").write_text("type: object\nproperties: {city: {type: string}}\n")
    rounds = [[measure(command, folder) for command in COMMANDS.values()] for _ in range(ROUNDS)]
    print(f"| Median of {ROUNDS} | Clock, ms | Processor, ms |\n|---|--:|--:|")
    for name, runs in zip(COMMANDS, zip(*rounds, strict=True), strict=True):
        clock, processor, _ = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {clock * 1000:.0f} | {processor * 1000:.0f} |")
    print("\n| Lines in a batch | Lines/s | Processor, ms a line | Peak memory, MiB |\n|--:|--:|--:|--:|")
    for size in BATCH_SIZES:
        with Path(folder, "in.jsonl").open("w") as lines:
            lines.writelines(json.dumps(f"Order {number}") + "\n" for number in range(size))
        clock, processor, memory = measure([*MORTISE, "ask", "--json", "--batch", "in.jsonl", "-o", f"{size}"], folder)
        print(f"| {size:,} | {size / clock:.0f} | {processor / size * 1000:.1f} | {memory:.0f} |")


def main() -> None:
    worker = f"127.0.0.1:{free_port()}"
    with (
        grpc_service("compiler") as compiler,
        Process(sys.executable, Path(__file__).with_name("instant_worker.py"), worker),
        serving("--worker", worker, "--compiler-address", compiler.address, command=(*MORTISE, "gateway")) as gateway,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.environ.update(OPENAI_BASE_URL=gateway.base_url, OPENAI_API_KEY="unused")
        report(folder)


if __name__ == "__main__":
    main()
