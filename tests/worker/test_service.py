"""`mortise worker` as a process, over gRPC, with a real model, a real compiler and a real Redis."""

import json
import signal
import socket
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import grpc
import jsonschema
import pytest
import redis
from tokenizers import Tokenizer

from mortise_grammar.constraint import Constraint, Json
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2 import compiler_pb2, compiler_pb2_grpc, worker_pb2_grpc
from mortise_proto.v2 import worker_pb2 as messages
from tests.grammar.texts import text_of
from tests.support.processes import MODEL, MORTISE, Process, free_port, grpc_service, is_ready, redis_server

PROMPT = "<|im_start|>user\nMaria Lopez, 34, lives in Porto. Put that in JSON.<|im_end|>\n<|im_start|>assistant\n"
WORKER_FLAGS = ["--model", MODEL, "--dtype", "float32", "--max-batch-size", 2, "--kv-cache-size", "512Mi"]
NO_PROXY = [("grpc.enable_http_proxy", 0)]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


PERSON = record(name={"type": "string", "maxLength": 30}, age={"type": "integer"}, city={"enum": ["Porto", "Paris"]})


@dataclass
class Reply:
    tokens: list
    forced: list
    start: messages.Start
    finish: messages.Finish


def collect(responses):
    responses = list(responses)
    tokens, forced = ([item for one in responses for item in getattr(one, name)] for name in ("tokens", "forced"))
    return Reply(tokens, forced, responses[0].start, responses[-1].finish)


class Client:
    def __init__(self, process, channel):
        self.process = process
        self.stub = worker_pb2_grpc.WorkerStub(channel)
        self.model = self.stub.Describe(messages.DescribeRequest())
        self.tokenizer = Tokenizer.from_str(self.model.tokenizer.definition)

    def start(self, **fields):
        prompt = self.tokenizer.encode(PROMPT).ids
        defaults = {"model_digest": self.model.digest, "prompt_tokens": prompt, "max_tokens": 64}
        return self.stub.Generate(messages.GenerateRequest(**defaults | fields), timeout=240)

    def generate(self, **fields):
        return collect(self.start(**fields))

    def start_long(self, max_tokens):
        """Returns the call, which has a place in the batch, and its first message."""
        endless = messages.Sampling(logit_bias=dict.fromkeys(self.model.tokenizer.end_tokens, -100))
        call = self.start(max_tokens=max_tokens, sampling=endless)
        return call, next(call)

    def parse(self, reply):
        return json.loads(self.tokenizer.decode(reply.tokens))


@contextmanager
def running_worker(redis_url):
    with (
        grpc_service("worker", *WORKER_FLAGS, "--redis-url", redis_url) as process,
        grpc.insecure_channel(process.address, NO_PROXY) as channel,
    ):
        yield Client(process, channel)


@pytest.fixture(scope="module")
def cache_url():
    with redis_server() as server:
        yield server.url


@pytest.fixture(scope="module")
def worker(cache_url):
    with running_worker(cache_url) as client:
        yield client


@pytest.fixture(scope="module")
def compile_schema(cache_url, worker):
    def compile_schema(schema, build_index=False):
        request = compiler_pb2.CompileRequest(
            constraint=Constraint(Json(schema, "schema")).encode(),
            tokenizer=worker.model.tokenizer,
            tokenizer_digest=Vocabulary(*tokenizer_fields).digest,
            build_index=build_index,
        )
        compiled = compiler_pb2_grpc.CompilerStub(channel).Compile(request).compiled
        assert compiled.indexed or not build_index
        return messages.Grammar(key=compiled.key, text=compiled.grammar_text, indexed=build_index)

    tokenizer = worker.model.tokenizer
    tokenizer_fields = tokenizer.definition, tokenizer.end_tokens, tokenizer.vocab_size
    with (
        grpc_service("compiler", "--redis-url", cache_url, "--processes", 1) as compiler,
        grpc.insecure_channel(compiler.address, NO_PROXY) as channel,
    ):
        yield compile_schema


def generate_with_index(client, grammar):
    """A request does not wait long for an index, so on a busy machine the first ones may go without it."""
    replies = []

    def uses_the_index():
        replies.append(client.generate(grammar=grammar))
        return replies[-1].start.tier == messages.TIER_FSM

    client.process.wait_until(uses_the_index, seconds=60)
    return replies[-1]


def test_it_describes_its_model_once(worker):
    assert (worker.model.source, worker.model.context_length) == (MODEL, 8192)
    assert "<|im_start|>" in worker.model.chat_template
    again = worker.stub.Describe(messages.DescribeRequest(known_digest=worker.model.digest))
    assert again == messages.ModelDescription(digest=worker.model.digest)


def test_a_greedy_reply_is_the_same_with_and_without_its_index(worker, compile_schema):
    without = worker.generate(grammar=compile_schema(PERSON))
    indexed = generate_with_index(worker, compile_schema(PERSON, build_index=True))
    assert without.start.tier == messages.TIER_CFG
    assert (indexed.tokens, indexed.forced) == (without.tokens, without.forced)
    assert indexed.start.cached_tokens >= 16
    jsonschema.validate(worker.parse(indexed), PERSON)


@pytest.mark.parametrize("stored", [None, b"not an index"])
def test_a_lost_or_damaged_index_costs_no_request(worker, compile_schema, cache_url, stored):
    schema = record(**{f"is_{bool(stored)}": {"type": "boolean"}})
    grammar = compile_schema(schema, build_index=True)
    with redis.Redis.from_url(cache_url) as cache:
        (name,) = cache.keys(f"*index*{grammar.key}")
        assert cache.set(name, stored) if stored else cache.delete(name)
    reply = worker.generate(grammar=grammar)
    assert reply.start.tier == messages.TIER_CFG
    jsonschema.validate(worker.parse(reply), schema)


def test_a_second_worker_reuses_the_index_resumes_a_reply_and_drains(worker, compile_schema, cache_url):
    grammar = compile_schema(PERSON, build_index=True)
    sampling = messages.Sampling(temperature=1, seed=5, frequency_penalty=0.5)
    whole = worker.generate(grammar=grammar, sampling=sampling)
    with running_worker(cache_url) as second:
        assert second.model.digest == worker.model.digest
        assert generate_with_index(second, grammar).tokens == worker.generate(grammar=grammar).tokens
        for cut in (1, len(whole.tokens) // 2, len(whole.tokens)):
            rest = second.generate(grammar=grammar, sampling=sampling, generated_tokens=whole.tokens[:cut])
            assert (rest.tokens, rest.finish) == (whole.tokens[cut:], whole.finish)

        call, first = second.start_long(100)
        second.process.popen.send_signal(signal.SIGTERM)
        assert len(collect([first, *call]).tokens) == 100
        assert second.process.popen.wait(60) == 0
        assert not is_ready(second.process.address)


def test_cancelling_frees_the_place_at_once(worker):
    (older, _), (younger, _) = worker.start_long(4000), worker.start_long(4000)
    waiting = worker.start(max_tokens=2)
    younger.cancel()
    assert len(collect(waiting).tokens) == 2
    # Had the younger request run to its end, so would the older.
    assert not next(older).HasField("finish")
    older.cancel()


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model_digest": "stale"}, "FAILED_PRECONDITION", "digest"),
        ({"prompt_tokens": [1] * 9000}, "OUT_OF_RANGE", "9000 tokens"),
        ({"prompt_tokens": [10**6]}, "INVALID_ARGUMENT", "1000000"),
        ({"sampling": {"temperature": float("nan")}}, "INVALID_ARGUMENT", "temperature"),
        ({"grammar": {"text": text_of("start: (")}}, "INVALID_ARGUMENT", "grammar"),
        ({"grammar": {"key": "without text"}}, "INVALID_ARGUMENT", "no way to reply"),
        ({"grammar": {"text": text_of("start: /[0-9]+/")}, "generated_tokens": [1000]}, "ABORTED", ""),
    ],
)
def test_a_request_fails_alone(worker, fields, status, cause):
    neighbour, first = worker.start_long(8)
    with pytest.raises(grpc.RpcError) as caught:
        worker.generate(**fields)
    assert caught.value.code().name == status
    assert cause in caught.value.details()
    assert len(collect([first, *neighbour]).tokens) == 8


def test_closing_on_budget_ends_a_reply_that_would_be_cut(worker, compile_schema):
    schema = record(story={"type": "string"}, mood={"enum": ["happy", "sad"]})
    grammar = compile_schema(schema)
    quotes = [token for text, token in worker.tokenizer.get_vocab().items() if '"' in text]
    fields = {"grammar": grammar, "max_tokens": 24, "sampling": {"logit_bias": dict.fromkeys(quotes, -100)}}
    assert worker.generate(**fields).finish.reason == messages.FINISH_REASON_LENGTH
    grammar.close_on_budget = True
    closed = worker.generate(**fields)
    assert closed.finish == messages.Finish(reason=messages.FINISH_REASON_STOP, closed_early=True)
    assert len(closed.tokens) <= 24
    jsonschema.validate(worker.parse(closed), schema)


def test_a_failure_to_start_is_one_clear_line(tiny_folder):
    with socket.create_server(("127.0.0.1", 0)) as busy, ExitStack() as stack:
        cases = {
            "nobody/nothing is not in the cache": ["--model", "nobody/nothing"],
            "not enough memory": ["--model", tiny_folder, "--kv-cache-size", "100Ti"],
            "the address is in use": ["--model", tiny_folder, "--listen", f"127.0.0.1:{busy.getsockname()[1]}"],
        }
        processes = {
            cause: stack.enter_context(
                Process(*MORTISE, "worker", "--listen", f"127.0.0.1:{free_port()}", *flags, env={"HF_HUB_OFFLINE": "1"})
            )
            for cause, flags in cases.items()
        }
        for cause, process in processes.items():
            assert process.popen.wait(240) > 0
            (line,) = process.output.splitlines()
            assert cause in line
