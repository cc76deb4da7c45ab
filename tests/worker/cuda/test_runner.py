import logging

import numpy as np
import pytest
import torch
import triton

from mortise_common.errors import NotEnoughMemoryError, StartupError
from mortise_worker import loading
from mortise_worker.engine.chunks import Chunk
from mortise_worker.engine.sampler import HostSampler
from mortise_worker.runners.cuda import check, device, picker, runner
from mortise_worker.runners.cuda.kernels import layers
from mortise_worker.runners.cuda.runner import CudaRunner
from mortise_worker.runners.reference.runner import ReferenceRunner
from tests.worker.cuda.support import drain, load_cuda, submit
from tests.worker.support import Rig, load, random_tokens, save_tiny_model

ONE_STEP = {"max_batch_size": 1, "max_batch_tokens": 8, "context_length": 8}


@pytest.fixture
def by_default(monkeypatch):
    """The CPU is treated as a GPU is."""
    monkeypatch.setitem(loading.TUNED_RUNNERS, "cpu", "cuda")


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("name", ["llama", "mistral-window", "qwen2", "qwen3-window", "smollm3-window"])
def test_logits_equal_the_reference_runners(name, architecture_folder):
    folder = architecture_folder(name)
    cuda, reference = load_cuda(folder).engine.runner, load(folder, runner="reference").engine.runner
    cuda.cache.fill_(torch.nan)
    tokens = random_tokens(32, seed=0)
    # Both are padded, and the second chunk reads a page that the first writes in the same step.
    for step in [
        [Chunk(tokens[:27], 0, [5, 1], 2), Chunk(tokens[:3], 16, [5, 3], 1)],
        [Chunk(tokens[27:30], 27, [5, 1], 3)],
    ]:
        np.testing.assert_allclose(check.logits_on_host(cuda, step), reference.step(step), atol=2e-4)


@pytest.mark.usefixtures("unchecked")
def test_a_bucket_launches_the_same_work_whatever_the_step_holds(tiny_folder, monkeypatch):
    """A CUDA graph replays the launches that it saw at its capture, when the inputs were zeros."""
    launches = []

    def note(kernel, *arguments, grid, **_):
        layouts = [(one.shape, one.storage_offset()) if torch.is_tensor(one) else one for one in arguments]
        launches.append((kernel, grid, layouts))

    def capture(works, _):
        works[4]()
        return works

    monkeypatch.setattr(type(layers.gate_kernel), "run", note)
    monkeypatch.setattr(device, "capture", capture)
    cuda = load_cuda(tiny_folder).engine.runner
    captured = launches.copy()
    assert captured
    for step in [[Chunk([1, 2, 3], 40, [1, 2, 3], 0)], [Chunk([1], page, [page], 1) for page in range(4)]]:
        launches.clear()
        cuda.step(step)
        assert launches == captured


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize(
    "chunk",
    [
        Chunk([272], 0, [0], 1),
        Chunk([~32], 0, [0], 1),
        Chunk([1], 0, [10**6], 1),
        Chunk([1], 16, [0], 1),
        Chunk([1] * 33, 0, [0] * 3, 1),
    ],
)
def test_a_step_that_would_go_out_of_bounds_never_reaches_the_device(tiny_folder, chunk):
    with pytest.raises(ValueError, match=r"out of range|beyond|too short"):
        load_cuda(tiny_folder).engine.runner.step([chunk])


@pytest.mark.usefixtures("by_default")
def test_it_is_the_default_and_passes_its_check_in_16_bits(tiny_folder, caplog):
    caplog.set_level(logging.INFO)
    assert isinstance(load(tiny_folder, dtype="float16", **ONE_STEP).engine.runner, CudaRunner)
    assert "passed its check" in caplog.text


def without_rotation(projected, turns, *others, call=runner.rotate_and_store):
    return call(projected, None, *others)


def without_compiler(*_):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.usefixtures("by_default")
@pytest.mark.parametrize(
    ("owner", "name", "fault", "cause"),
    [
        (runner, "rotate_and_store", without_rotation, "logits are off"),
        (runner, "gate", lambda joined: joined[:, :96] * torch.nan, "logits are off"),
        (picker, "apply_masks", lambda logits, *_: logits.float(), "sampler chose"),
        (runner, "embed", lambda table, tokens, _: table[tokens], "logits are off"),
        (device, "capture", without_compiler, "C compiler"),
    ],
)
def test_a_failed_check_falls_back_loudly(tiny, tiny_folder, monkeypatch, caplog, owner, name, fault, cause):
    monkeypatch.setattr(owner, name, fault)
    engine = load(tiny_folder, **ONE_STEP).engine
    assert (type(engine.runner), type(engine.sampler), engine.limits.draft_tokens) == (ReferenceRunner, HostSampler, 8)
    (warning,) = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert "FAILED ITS START-UP CHECK" in warning
    assert cause in warning
    reply = submit(engine, [1, 2], 4)
    drain(engine)
    assert reply.ids == Rig(tiny).generate([1, 2], 4).ids


def test_asked_for_by_name_it_never_falls_back(tiny_folder, monkeypatch):
    monkeypatch.setattr(device, "capture", without_compiler)
    with pytest.raises(StartupError, match=r"start-up check.*C compiler"):
        load_cuda(tiny_folder)


def test_a_model_that_does_not_fit_is_an_error_and_not_a_fall_back(tiny_folder, monkeypatch):
    def capture(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(device, "capture", capture)
    with pytest.raises(NotEnoughMemoryError):
        load_cuda(tiny_folder)


@pytest.mark.parametrize(
    ("model", "settings", "cause"),
    [
        ({"family": "glm"}, {}, "type 'glm'"),
        ({"hidden_act": "gelu"}, {}, "activation"),
        ({"head_dim": 512}, {}, "head size"),
        ({}, {"dtype": "bfloat16"}, "interpreter"),
    ],
)
def test_what_it_cannot_run_is_named(tmp_path, model, settings, cause):
    with pytest.raises(StartupError, match=f"cannot use the cuda runner.*{cause}"):
        load_cuda(save_tiny_model(tmp_path, **model), **settings)


def test_without_a_gpu_it_is_refused(tiny_folder):
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = False
        with pytest.raises(StartupError, match="not a CUDA GPU"):
            load_cuda(tiny_folder)


@pytest.mark.usefixtures("unchecked")
def test_the_check_covers_each_kind_of_step_within_any_limits(tiny_folder):
    def sizes(**limits):
        steps = check.probe_steps(load(tiny_folder, runner="cuda", **limits).engine.runner)
        return [[len(chunk.tokens) for chunk in step] for step in steps]

    assert sizes(max_batch_tokens=2048) == [[230, 45, 3], [1, 9, 30], [1, 1, 1], [1]]
    assert sizes(max_batch_size=2, max_batch_tokens=12, context_length=14) == [[12], [1, 9], [1, 1]]
