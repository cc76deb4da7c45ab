"""The native runner against the reference, on each instruction set that this processor has."""

import os
import pickle
import subprocess
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mortise_common.errors import StartupError
from mortise_model.files import ModelFiles
from mortise_worker.engine.chunks import Chunk
from mortise_worker.model.architecture import Architecture
from mortise_worker.model.checkpoint import Checkpoint
from mortise_worker.model.conversion import ConvertedWeights
from mortise_worker.model.layout import Layout, Weight
from mortise_worker.runners.native import build
from mortise_worker.runners.native.packing import Bits
from mortise_worker.runners.native.plan import read_weight, supported_instruction_sets
from mortise_worker.runners.native.runner import NativeRunner
from mortise_worker.runners.reference.runner import ReferenceRunner
from tests.worker.families import NATIVE_FAMILIES
from tests.worker.support import ARCHITECTURES, VOCAB_SIZE, edit_weights, load, random_tokens, save_tiny_model

PAGES = 32
PREFIX = list(range(12))
# A prefill in two chunks, of which the second is joined by sequences that branch off it; then a decoding step.
STEPS = [
    [Chunk(random_tokens(75, 1), 0, PREFIX, 0)],
    [
        Chunk(random_tokens(110, 2), 75, PREFIX, 3),
        Chunk(random_tokens(17, 3), 160, [*PREFIX[:10], 20, 21], 17),
        Chunk(random_tokens(1, 4), 0, [PAGES - 1], 1),
        Chunk(random_tokens(2, 5), 160, [*PREFIX[:10], 22], 0),
        Chunk([VOCAB_SIZE - 1], 48, [*PREFIX[:3], 23], 1),
    ],
    [
        Chunk([1], 185, PREFIX, 1),
        Chunk([2, 3], 1, [PAGES - 1], 1),
        Chunk([4], 177, [*PREFIX[:10], 20, 21], 1),
        Chunk([5], 162, [*PREFIX[:10], 22], 1),
    ],
]
CACHE = Path(__file__).parents[2] / ".cache"
SANITIZE = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

each_instruction_set = pytest.mark.parametrize("instruction_set", supported_instruction_sets())


def native(folder, instruction_set, **settings):
    return load(
        folder, **{"dtype": "auto", "runner": "native", "instruction_set": instruction_set} | settings
    ).engine.runner


@cache
def reference_logits(folder):
    runner = load(folder, runner="reference").engine.runner
    return [runner.step(chunks) for chunks in STEPS]


def distances(results, others):
    actual, expected = np.concatenate(results), np.concatenate(others)
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def assert_near_the_reference(results, folder, instruction_set, cache_bits):
    limit = 0.04 if instruction_set == "avx512_bf16" else {32: 2e-5, 16: 4e-3}[cache_bits]
    errors = distances(results, reference_logits(folder))
    # Rounding to bfloat16 sends the odd token to another expert.
    reroutes = instruction_set == "avx512_bf16" and "moe" in folder.name
    assert (np.quantile(errors, 0.8) if reroutes else errors.max()) < limit


def assert_within_8_bits(errors):
    """A product loses about 1%, and the tiny models' sharp attention magnifies that for the odd token."""
    assert np.median(errors) < 0.06
    assert errors.max() < 0.2


def cache_widths(instruction_set):
    return [16] if instruction_set == "avx512_bf16" else [32, 16]


@cache
def layout_and_tensors(folder):
    files = ModelFiles(str(folder))
    architecture = Architecture.read(files)
    model = architecture.empty_model()
    source = ConvertedWeights(model, Checkpoint(files))
    weights = [Weight(name, tuple(empty.shape)) for name, empty in model.named_parameters()]
    return Layout.of(architecture), {weight: read_weight(source, weight, exact=True) for weight in weights}


def results_of(library, folder, bits):
    layout, tensors = layout_and_tensors(folder)
    runner = NativeRunner(library, layout, tensors.get, PAGES, bits, threads=1)
    return [runner.step(chunks) for chunks in STEPS]


@each_instruction_set
@pytest.mark.parametrize("name", [*ARCHITECTURES, *NATIVE_FAMILIES])
def test_logits_match_the_reference(architecture_folder, name, instruction_set):
    folder = architecture_folder(name)
    for bits in cache_widths(instruction_set):
        runner = native(folder, instruction_set, threads=2, dtype="float32" if bits == 32 else "auto")
        assert_near_the_reference([runner.step(chunks) for chunks in STEPS], folder, instruction_set, bits)


@pytest.mark.parametrize(("dtype", "tokens"), [("auto", 256), ("bfloat16", 256), ("float32", 128)])
def test_the_cache_has_16_bits_unless_float32_is_asked_for(tiny_folder, dtype, tokens):
    assert load(tiny_folder, dtype=dtype, runner="native", kv_cache_size=128 * 1024).engine.context_length == tokens


@each_instruction_set
def test_a_value_beyond_16_bits_leaves_the_logits_finite(tmp_path, instruction_set):
    edit_weights(save_tiny_model(tmp_path), lambda weights: weights["model.layers.0.self_attn.v_proj.weight"].mul_(1e6))
    assert np.isfinite(native(tmp_path, instruction_set).step([Chunk([1, 2, 3], 0, [0], 3)])).all()


@pytest.mark.skipif(not Path("/usr/include/simde").is_dir(), reason="needs SIMDe's headers (libsimde-dev)")
@pytest.mark.parametrize(("level", "instruction_set"), [(0, "avx512"), (1, "avx512_vnni"), (2, "avx512_bf16")])
def test_the_avx512_code_under_emulation(architecture_folder, level, instruction_set):
    (cache_folder := CACHE / f"emulated-{instruction_set}").mkdir(parents=True, exist_ok=True)
    flags = ["-O0", f"-DEMULATED_LEVEL={level}", "-include", str(Path(__file__).with_name("emulated_avx512.h"))]
    [library], folder = build.build(cache_folder, ["portable"], flags), architecture_folder("llama")
    assert_near_the_reference(results_of(library, folder, Bits(16, 16, 16)), folder, instruction_set, 16)
    assert_within_8_bits(distances(results_of(library, folder, Bits(8, 8, 16)), reference_logits(folder)))


def test_the_sanitizers_find_nothing(architecture_folder):
    (cache_folder := CACHE / "sanitized").mkdir(parents=True, exist_ok=True)
    names, folders = (
        supported_instruction_sets(),
        list(map(architecture_folder, [*ARCHITECTURES, "gemma2", "gemma3_text", "granitemoe"])),
    )
    libraries = dict(zip(names, build.build(cache_folder, names, SANITIZE), strict=True))
    cases = [(name, folder, Bits(16, 16, cache_widths(name)[0])) for name in names for folder in folders]
    cases += [(name, folder, Bits(4, 8, 16)) for name in names for folder in (folders[0], folders[-1])]
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    replay = subprocess.run(
        [sys.executable, Path(__file__).with_name("replay.py")],
        input=pickle.dumps(
            ([(libraries[name], *layout_and_tensors(folder), bits) for name, folder, bits in cases], PAGES, STEPS)
        ),
        capture_output=True,
        env=os.environ | {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert replay.returncode == 0, replay.stderr.decode()
    for results, (name, folder, bits) in zip(pickle.loads(replay.stdout), cases, strict=True):
        if bits.layers == 16:
            assert_near_the_reference(results, folder, name, bits.cache)
        else:
            optimised = results_of(build.SOURCES / build.library_name(name), folder, bits)
            # The median, as optimised code may fuse other products, and so round the odd token to another expert.
            assert np.median(distances(results, optimised)) < 0.06


@each_instruction_set
@pytest.mark.parametrize(
    ("name", "quantization"),
    [
        ("llama", None),
        ("qwen3-window", None),
        ("llama", "int8"),
        ("gemma2", "int4"),
        ("granitemoe", None),
        ("granitemoe", "int8"),
    ],
)
def test_a_token_gets_the_same_bits_whatever_the_batch_the_chunks_and_the_threads(
    architecture_folder, name, quantization, instruction_set
):
    tokens, pages = random_tokens(150, seed=0), list(range(10))
    alone = native(architecture_folder(name), instruction_set, quantization=quantization).step(
        [Chunk(tokens, 0, pages, 150)]
    )
    runner = native(architecture_folder(name), instruction_set, quantization=quantization, threads=3)

    @settings(max_examples=15)
    @given(st.sets(st.integers(1, 149), max_size=12), st.lists(st.tuples(st.integers(0, 9), st.integers(1, 16))))
    def check(cuts, branches):
        edges = [0, *sorted(cuts), 150]
        for start, end in pairwise(edges):
            others = [
                Chunk(random_tokens(count, count), 16 * shared, [*pages[:shared], 10 + number], 0)
                for number, (shared, count) in enumerate(branches)
                if 16 * shared <= end
            ]
            logits = runner.step([Chunk(tokens[start:end], start, pages, end - start), *others])
            assert np.array_equal(logits, alone[start:end])

    check()


@each_instruction_set
@pytest.mark.parametrize("token", [0, 31, 32, 100, VOCAB_SIZE - 1])
def test_only_wanted_logits_are_worked_out(tiny_folder, instruction_set, token):
    runner, chunks = native(tiny_folder, instruction_set), [Chunk([1, 2, 3], 0, [0], 2)]
    wanted = np.zeros(-(-VOCAB_SIZE // 32), np.uint32)
    wanted[token // 32] = 1 << token % 32
    some = runner.step(chunks, wanted)
    assert np.array_equal(some[:, token], runner.step(chunks)[:, token])
    assert np.isneginf(some).sum(axis=1).min() >= VOCAB_SIZE - 32


@each_instruction_set
def test_a_nan_left_in_a_page_does_not_reach_its_next_user(tmp_path, instruction_set):
    edit_weights(save_tiny_model(tmp_path), lambda weights: weights["model.embed_tokens.weight"][9].fill_(torch.nan))
    runner = native(tmp_path, instruction_set)
    for length in range(1, 20):
        assert np.isnan(runner.step([Chunk([9] * 32, 0, [0, 1], 1)])).all()
        assert np.isfinite(runner.step([Chunk([1] * length, 0, [0, 1], length)])).all()


@pytest.mark.parametrize(
    "chunk",
    [
        Chunk([VOCAB_SIZE], 0, [0], 1),
        Chunk([1], 0, [10**6], 1),
        Chunk([1], 16, [0], 1),
        Chunk([1], -1, [0], 1),
        Chunk([1], 0, [0], 2),
        Chunk([], 0, [0], 0),
    ],
)
def test_an_index_out_of_range_never_reaches_the_native_code(tiny, chunk):
    with pytest.raises(ValueError, match="out of range"):
        tiny.engine.runner.step([chunk])


@pytest.mark.parametrize(
    ("model", "dtype", "reason"),
    [
        ({"head_dim": 24}, "auto", "multiples of 32"),
        ({"hidden_act": "gelu"}, "auto", "'gelu'"),
        ({"dtype": torch.float32}, "float32", "round the float32 weights"),
        ({}, "float16", "round the float16 weights"),
    ],
)
def test_what_it_cannot_run_goes_to_the_reference_and_the_log_says_why(tmp_path, caplog, model, dtype, reason):
    save_tiny_model(tmp_path, **model)
    assert isinstance(load(tmp_path, dtype=dtype).engine.runner, ReferenceRunner)
    assert reason in caplog.text
    with pytest.raises(StartupError, match=reason):
        load(tmp_path, dtype=dtype, runner="native")


def test_without_a_compiler_the_build_says_so_and_the_reference_runs(tiny_folder, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    with pytest.raises(build.BuildError, match=r"cannot run the C\+\+ compiler"):
        build.build(tmp_path)
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    assert isinstance(load(tiny_folder).engine.runner, ReferenceRunner)
    assert "it is not built" in caplog.text
