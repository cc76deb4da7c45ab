"""Queued steps and drafts change how many steps a reply takes, and nothing else."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mortise_worker.engine import overlap
from mortise_worker.engine.chunks import PAGE_TOKENS
from mortise_worker.engine.core import Engine
from mortise_worker.engine.interfaces import Limits, LoadedRunner
from mortise_worker.engine.request import Sampling
from mortise_worker.runners.cuda import device
from mortise_worker.runners.cuda.masks import MaskTable
from mortise_worker.runners.cuda.picker import Picker
from mortise_worker.runners.cuda.sampler import DeviceSampler
from tests.worker.cuda.support import Pattern, drain, submit
from tests.worker.support import END, random_tokens

# The interpreter is numpy, which reports the infinities that are meant.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RECORDS = r'(\{"a": "[a-c]{1,3}", "n": [0-2]{1,2}\}){2}'


class Rig:
    """An engine over a quick stand-in for the CUDA runner, whose logits depend on every token in a chunk's pages."""

    vocab_size = 272

    def __init__(self, model, overlapped=True, pages=64, sequences=8, tokens=64, drafts=0, table_bytes=2**16):
        self.model, self.page_count, self.steps = model, pages, []
        self.before_step = lambda chunks: None
        self._cache = np.full((pages, PAGE_TOKENS), END)
        self._limits = Limits(sequences, tokens, 128, drafts, draft_ceiling=4 * drafts)
        self._picked = torch.zeros(self._limits.rows, dtype=torch.int32)
        masks = MaskTable(self.vocab_size, self._limits.rows, self._picked.device, table_bytes)
        sampler = DeviceSampler(Picker(masks, self._picked))
        sampler = sampler if overlapped else SimpleNamespace(wanted=sampler.wanted, extend=sampler.extend)
        self.engine = Engine(LoadedRunner(self, sampler, self._limits), model.tokens.token_set)

    def step(self, chunks, wanted=None):
        self.before_step(chunks)
        self.steps.append([list(chunk.tokens) for chunk in chunks])
        assert len(chunks) <= self._limits.rows
        assert sum(map(len, self.steps[-1])) <= self._limits.tokens
        rows = []
        for chunk in chunks:
            for at, token in enumerate(chunk.tokens, chunk.start):
                self._cache[chunk.pages[at // PAGE_TOKENS], at % PAGE_TOKENS] = (
                    token if token >= 0 else self._picked[~token]
                )
            history = self._cache[chunk.pages].flatten()
            rows += [self._logits(history[: chunk.end - back]) for back in reversed(range(chunk.outputs))]
        return torch.tensor(np.array(rows, np.float32)).view(-1, self.vocab_size)

    def copy_page(self, source, target):
        self._cache[target] = self._cache[source]

    def _logits(self, history):
        """Mostly a matter of the last token, and among few, so that guesses are often right."""
        usual, noise = (np.random.default_rng(seed).normal(size=self.vocab_size) for seed in (history[-1:], history))
        return (
            3 * usual + noise + 12 * (np.arange(self.vocab_size) % 80 == 5) - 99 * (np.arange(self.vocab_size) == END)
        )

    @property
    def queued_steps(self):
        return sum(any(tokens[0] < 0 for tokens in step) for step in self.steps)


@pytest.fixture(scope="module")
def records(tiny):
    return Pattern(tiny.vocabulary, RECORDS)


def submit_mixture(rig, records):
    drawn = Sampling(temperature=1, top_p=0.9, frequency_penalty=0.2, repetition_penalty=1.1, seed=3)
    shared = random_tokens(20, seed=0)
    return [
        submit(rig.engine, shared, 24),
        submit(rig.engine, [*shared, 7], 17, sampling=drawn, top_logprobs=2),
        submit(rig.engine, shared[:3], 60, records.matcher("fsm"), watch=True),
        submit(rig.engine, shared[:4], 60, records.matcher("cfg"), watch=True),
        submit(rig.engine, shared[:5], 60, records.matcher("fsm"), sampling=drawn),
        submit(rig.engine, shared[:6], 30, records.matcher("cfg")),
        submit(rig.engine, shared, 1),
    ]


def outcomes(replies):
    ends = [
        [(update.finish, update.error) for update in reply.updates if update.finish or update.error]
        for reply in replies
    ]
    return [reply.tokens for reply in replies], ends


@pytest.fixture(scope="module")
def expected(tiny, records):
    rig = Rig(tiny, overlapped=False)
    replies = submit_mixture(rig, records)
    drain(rig.engine)
    for reply in replies[2:5]:
        assert re.fullmatch(RECORDS.encode(), b"".join(tiny.vocabulary.token_bytes[token] for token in reply.ids))
    assert any(token.refusal for token in replies[2].tokens)
    return outcomes(replies)


@pytest.fixture
def eager(monkeypatch):
    """Queues steps however much is forced."""
    monkeypatch.setattr(overlap, "_WAIT_SHARE", 1)


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("limits", [{}, {"pages": 8, "sequences": 5, "tokens": 12}], ids=["roomy", "cramped"])
def test_queued_steps_change_no_reply(tiny, records, expected, limits):
    rig = Rig(tiny, **limits)
    replies = submit_mixture(rig, records)
    drain(rig.engine)
    assert outcomes(replies) == expected
    assert rig.queued_steps > len(rig.steps) / 2
    assert bool(rig.engine.scheduler.preemptions) == bool(limits)


@pytest.mark.parametrize("table_bytes", [2**16, 0])
def test_drafts_change_no_reply(tiny, records, expected, table_bytes):
    rig = Rig(tiny, drafts=16, table_bytes=table_bytes)
    replies = submit_mixture(rig, records)
    drain(rig.engine)
    assert outcomes(replies) == expected


@pytest.mark.parametrize("tier", [None, "fsm", "cfg"])
def test_drafts_save_steps_and_only_grammar_text_waits_again(tiny, records, monkeypatch, tier):
    waits, steps, begin_download = [], [], device.begin_download
    monkeypatch.setattr(device, "begin_download", lambda tensor: waits.append(1) or begin_download(tensor))
    for drafts in (0, 8):
        rig = Rig(tiny, drafts=drafts)
        waits.clear()
        submit(rig.engine, [1], 60 if tier else 24, tier and records.matcher(tier), watch=bool(tier))
        drain(rig.engine)
        steps.append(len(rig.steps))
    assert steps[1] < steps[0]
    assert (len(waits) > steps[1]) == (tier == "cfg")


def test_a_large_step_has_no_drafts(tiny, records):
    rig = Rig(tiny, drafts=1)
    replies = [submit(rig.engine, [seed], 20, records.matcher("fsm"), watch=True) for seed in range(4)]
    while not any(reply.sequence.done for reply in replies):
        rig.engine.step()
        assert not any(reply.sequence.draft for reply in replies)


def test_steps_are_queued_unless_forced_runs_would_come_late(tiny):
    def share_queued(pattern):
        rig = Rig(tiny)
        submit(rig.engine, [1], 24, Pattern(tiny.vocabulary, pattern).matcher("fsm"))
        drain(rig.engine)
        return rig.queued_steps / len(rig.steps)

    assert share_queued("[a-z]{30}") > 0.9
    assert share_queued("([a-z]=){15}") < 0.1


def test_a_reply_may_be_cancelled_at_any_moment_of_a_step(tiny, monkeypatch):
    rig = Rig(tiny, tokens=4)
    reply = submit(rig.engine, [1] * 6, 9)
    rig.engine.step()
    retire = rig.engine.scheduler.retire
    monkeypatch.setattr(rig.engine.scheduler, "retire", lambda: retire() or setattr(reply.sequence, "cancelled", True))
    drain(rig.engine)
    assert rig.steps == [[[1] * 4], [[1] * 2]]
    assert reply.last.error is None


def test_a_reply_that_is_cancelled_under_a_queued_step_leaves_a_sound_cache(tiny, expected):
    rig, prompt = Rig(tiny), random_tokens(20, seed=0)
    first = submit(rig.engine, prompt, 24)
    # The queued step fills a page.
    for _ in range(12):
        rig.engine.step()
    first.sequence.cancelled = True
    second = submit(rig.engine, prompt + first.ids + [expected[0][0][12].id], 11)
    drain(rig.engine)
    assert second.tokens == expected[0][0][13:]


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("fault", ["queueing", "waiting"])
def test_a_passing_fault_beside_a_queued_step_loses_no_token(tiny, records, expected, monkeypatch, fault):
    rig, begin_download, faults = Rig(tiny), device.begin_download, []

    def fail_once(*_):
        if len(rig.steps) == 6 and not faults:
            faults.append(fault)
            raise RuntimeError("a passing fault")

    if fault == "queueing":
        rig.before_step = fail_once
    else:
        monkeypatch.setattr(device, "begin_download", lambda tensor: lambda: fail_once() or begin_download(tensor)())
    replies = submit_mixture(rig, records)
    drain(rig.engine)
    assert faults
    assert outcomes(replies) == expected
