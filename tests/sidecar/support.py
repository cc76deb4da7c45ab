"""A `mortise sidecar` process, and a client for it."""

from contextlib import contextmanager
from itertools import accumulate
from types import SimpleNamespace

import grpc
import pytest

from mortise_proto.v2 import worker_pb2 as wire
from mortise_proto.v2.worker_pb2_grpc import WorkerStub
from tests.grammar.texts import text_of
from tests.support.processes import MODEL, grpc_service

PROMPT = [504, 2988, 314]


class Sidecar:
    def __init__(self, process, channel, vocabulary):
        self.process = process
        self.vocabulary = vocabulary
        self.stub = WorkerStub(channel)
        self.description = self.stub.Describe(wire.DescribeRequest())

    def start(self, text=None, *, close=False, watch=False, **fields):
        usual = {"model_digest": self.description.digest, "prompt_tokens": PROMPT, "max_tokens": 64}
        grammar = (
            wire.Grammar(text=text_of(text) if isinstance(text, str) else text, close_on_budget=close, watch=watch)
            if text
            else None
        )
        return self.stub.Generate(wire.GenerateRequest(**usual | fields, grammar=grammar), timeout=240)

    def generate(self, text=None, **fields):
        messages = list(self.start(text, **fields))
        assert [message.HasField("start") for message in messages] == [True] + [False] * (len(messages) - 1)
        assert [message.HasField("finish") for message in messages] == [False] * (len(messages) - 1) + [True]
        tokens, forced, logprobs = (
            [each for message in messages for each in getattr(message, name)]
            for name in ("tokens", "forced", "logprobs")
        )
        whole = [token for token in (*fields.get("generated_tokens", ()), *tokens) if token not in self.ends]
        starts = accumulate((len(message.tokens) for message in messages), initial=0)
        return SimpleNamespace(
            watched=messages[0].start.watched,
            refusals={
                start + each.index: each for start, one in zip(starts, messages, strict=False) for each in one.refusals
            },
            tokens=tokens,
            forced=forced,
            logprobs=logprobs,
            text=b"".join(self.vocabulary.token_bytes[token] for token in whole).decode(errors="replace"),
            stopped=messages[-1].finish.reason == wire.FINISH_REASON_STOP,
            closed_early=messages[-1].finish.closed_early,
        )

    def failure(self, text=None, **fields):
        with pytest.raises(grpc.RpcError) as caught:
            self.generate(text, **fields)
        return caught.value.code(), caught.value.details()

    @property
    def ends(self):
        return self.vocabulary.end_tokens


@contextmanager
def sidecar_of(url, vocabulary, *flags):
    with (
        grpc_service("sidecar", "--model", MODEL, "--vllm-url", url, *flags) as process,
        grpc.insecure_channel(process.address) as channel,
    ):
        yield Sidecar(process, channel, vocabulary)
