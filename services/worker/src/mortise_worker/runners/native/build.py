"""Compiles the step into one shared library for each instruction set. Needs only the standard library.

The package's build runs it. After changing the C++ in a checkout, run this file.
"""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent

_AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_VNNI = [*_AVX512, "-mavx512vnni"]
_X86 = {"avx512_bf16": [*_VNNI, "-mavx512bf16"], "avx512_vnni": _VNNI, "avx512": _AVX512, "avx2": _AVX2}
# The fastest first.
INSTRUCTION_SETS: dict[str, list[str]] = {**(_X86 if platform.machine() == "x86_64" else {}), "portable": []}
_FLAGS = ["-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-fno-strict-aliasing", "-Wall"]


class BuildError(Exception):
    pass


def library_name(instruction_set: str) -> str:
    """Returns a file name with the digest of the sources, so that a checkout never loads an outdated library."""
    return f"step-{instruction_set}-{_source_digest()}.so"


def build(folder: Path, instruction_sets: Iterable[str] = INSTRUCTION_SETS, flags: Sequence[str] = ()) -> list[Path]:
    """Compiles what `folder` lacks, and removes outdated libraries from it."""
    for library in folder.glob("step-*.so"):
        if _source_digest() not in library.name:
            library.unlink()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda name: _compile(name, folder / library_name(name), flags), instruction_sets))


def _compile(instruction_set: str, library: Path, flags: Sequence[str]) -> Path:
    if library.exists():
        return library
    unfinished = library.with_name(f"unfinished-{os.getpid()}-{library.name}")
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, *_FLAGS, *INSTRUCTION_SETS[instruction_set], *flags, str(SOURCES / "step.cpp")]
    try:
        subprocess.run([*command, "-o", unfinished], check=True, capture_output=True, text=True)
    except OSError as error:
        raise BuildError(f"cannot run the C++ compiler {compiler[0]!r}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        raise BuildError(f"{shlex.join(command)} failed:\n{error.stderr}") from None
    return unfinished.replace(library)


@cache
def _source_digest() -> str:
    sources = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("*.cpp")])
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


if __name__ == "__main__":
    build(SOURCES)
