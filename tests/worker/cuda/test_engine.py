import asyncio
import re
import threading
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mortise_common.errors import UnavailableError
from mortise_worker import service
from mortise_worker.engine import scheduler
from mortise_worker.engine.loop import StepLoop
from mortise_worker.engine.request import Request, Sampling
from mortise_worker.runners.cuda import device, picker
from mortise_worker.runners.cuda.runner import CudaRunner
from tests.grammar.texts import lark_of
from tests.worker.cuda.support import Pattern, drain, load_cuda, submit
from tests.worker.support import Rig, load, random_tokens, save_tiny_model

PATTERN = r"id=[0-9]{2}, ok=(yes|no)\."
EVERY_SETTING = Sampling(1, 9, 0.9, 0.01, 0.1, 0.1, 1.1, {5: 1})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("cuda"), num_hidden_layers=1, num_key_value_heads=1)


@pytest.fixture
def model(folder, unchecked):
    return load_cuda(folder, max_batch_tokens=16)


@pytest.fixture(scope="module")
def reference(folder):
    return load(folder, runner="reference")


@pytest.fixture
def cuda(model):
    assert isinstance(model.engine.runner, CudaRunner)
    return model.engine


def test_free_and_constrained_replies_in_one_batch_are_those_of_the_reference(cuda, reference):
    rig, pattern, prompt = Rig(reference), Pattern(reference.vocabulary, PATTERN), random_tokens(33, seed=0)
    penalised = Sampling(frequency_penalty=1, repetition_penalty=1.5)
    free = submit(cuda, prompt, 4, sampling=penalised)
    constrained = [submit(cuda, prompt, 30, pattern.matcher(tier)) for tier in ("fsm", "cfg")]
    drain(cuda)
    # It parts from the cached prompt in the middle of a page.
    branch = submit(cuda, [*prompt[:25], 1, 2], 1)
    drain(cuda)

    assert free.tokens == rig.generate(prompt, 4, sampling=penalised).tokens
    assert (branch.tokens, branch.last.cached_tokens) == (rig.generate([*prompt[:25], 1, 2], 1).tokens, 25)
    for reply in constrained:
        assert reply.tokens == rig.generate(prompt, 30, lark_of(pattern.text)).tokens
        assert re.fullmatch(PATTERN, rig.text(reply))


class Waits(TorchDispatchMode):
    """Notes the operations that would wait for a GPU, as their result is a Python value or its size depends on data."""

    def __init__(self, events):
        super().__init__()
        self._events = events

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags):
            self._events.append(str(operation))
        return operation(*arguments, **options or {})


def test_the_next_step_is_queued_before_the_only_wait_and_masks_are_filled_meanwhile(folder, model, monkeypatch):
    events = []

    def note(owner, name):
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: events.append(name) or call(*arguments))

    matcher = Pattern(model.vocabulary, "[a-z]{9}").matcher("cfg")
    cuda = load_cuda(folder, max_batch_tokens=16, draft_tokens=0).engine
    submit(cuda, random_tokens(17, seed=1), 9, matcher, sampling=EVERY_SETTING, top_logprobs=2, watch=True)
    for owner, name in [(cuda.runner, "step"), (matcher, "mask")]:
        note(owner, name)
    monkeypatch.setattr(device, "begin_download", lambda tensor: lambda: events.append("wait") or tensor.numpy())
    with Waits(events):
        for _ in range(3):
            cuda.step()
    assert events == ["step", "step", "wait", *["mask", "step", "wait"] * 2]


def fail_when(monkeypatch, owner, name, condition, error):
    call = getattr(owner, name)

    def failing(*arguments):
        if condition(*arguments):
            raise error
        return call(*arguments)

    monkeypatch.setattr(owner, name, failing)


def test_running_out_of_memory_preempts_requests_and_loses_none(cuda, reference, monkeypatch):
    prompts, full = [random_tokens(3, seed) for seed in range(4)], torch.OutOfMemoryError("CUDA out of memory")
    fail_when(monkeypatch, picker, "apply_masks", lambda logits, *_: len(logits) > 2, full)
    monkeypatch.setattr(scheduler, "STEPS_TO_GROW", 4)
    replies = [submit(cuda, prompt, 2) for prompt in prompts]
    cuda.step()
    assert (cuda.scheduler.preemptions, cuda.scheduler.max_batch_size) == (4, 2)
    drain(cuda)
    assert [reply.ids for reply in replies] == [reply.ids for reply in Rig(reference).generate_all(prompts, 2)]
    assert cuda.scheduler.max_batch_size == 3


def test_a_request_that_does_not_fit_by_itself_is_told_so(cuda, monkeypatch):
    fail_when(monkeypatch, picker, "apply_masks", lambda *_: True, torch.OutOfMemoryError("CUDA out of memory"))
    reply = submit(cuda, [1], 2)
    drain(cuda)
    assert "out of memory" in str(reply.last.error)


async def test_a_device_error_ends_the_worker_and_sends_requests_elsewhere(cuda, monkeypatch):
    fail_when(monkeypatch, device, "begin_download", lambda _: True, torch.AcceleratorError("an illegal memory access"))
    async with aclosing(StepLoop(cuda)) as steps:
        with pytest.raises(UnavailableError):
            await anext(steps.generate(Request([1], 2)))
        await asyncio.wait_for(steps.dead.wait(), 60)


async def test_a_device_that_hangs_ends_the_worker(cuda, monkeypatch):
    released, events = threading.Event(), []

    async def stop(_):
        events.append("stopped serving")

    rpc = SimpleNamespace(server=SimpleNamespace(stop=stop), report=AsyncMock())
    monkeypatch.setattr(cuda.runner, "step", lambda *_: released.wait())
    monkeypatch.setattr(cuda, "limits", replace(cuda.limits, stuck_seconds=0))
    async with aclosing(StepLoop(cuda)) as steps:
        watching = asyncio.create_task(service.supervise(steps, rpc))
        try:
            with pytest.raises(UnavailableError):
                await anext(steps.generate(Request([1], 2)))
            await watching
        finally:
            released.set()
    assert events == ["stopped serving"]
