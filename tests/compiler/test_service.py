"""`mortise compiler` as a process, over gRPC."""

import subprocess
import time

import grpc
import psutil
import pytest

from mortise_grammar.constraint import Either, FreeText, Grammar, Json, Regex, Text, sequence
from mortise_grammar.index import FsmIndex
from mortise_grammar.matchers import create_matcher
from mortise_proto.v2.compiler_pb2 import CheckedKeyword, FetchIndexRequest
from mortise_proto.v2.compiler_pb2_grpc import CompilerStub
from tests.compiler.support import request_for, small_vocabulary
from tests.grammar.support import allowed, byte_level
from tests.support.processes import MORTISE, Process, grpc_service, is_ready, living


@pytest.fixture(scope="module")
def service():
    with grpc_service("compiler") as process:
        yield process


@pytest.fixture(scope="module")
def stub(service):
    with grpc.insecure_channel(service.address) as channel:
        yield CompilerStub(channel)


def status_of(call, request):
    with pytest.raises(grpc.RpcError) as failure:
        call(request)
    return failure.value.code()


def test_a_tokenizer_is_sent_once(stub):
    full = request_for(Text("hello"), small_vocabulary("<stop>"))
    bare = request_for(Text("hello"), small_vocabulary("<stop>"))
    bare.ClearField("tokenizer")
    assert status_of(stub.Compile, bare) == grpc.StatusCode.FAILED_PRECONDITION
    assert stub.Compile(full).compiled.key == stub.Compile(bare).compiled.key


def test_a_tokenizer_under_another_digest_is_not_taken(stub):
    request = request_for(Text("hello"))
    request.tokenizer_digest = "another"
    assert status_of(stub.Compile, request) == grpc.StatusCode.FAILED_PRECONDITION


def test_a_worker_without_redis_fetches_the_index(stub):
    compiled = stub.Compile(request_for(Regex("yes|no", "regex"), byte_level(), build_index=True)).compiled
    assert compiled.indexed
    index = FsmIndex.from_bytes(stub.FetchIndex(FetchIndexRequest(key=compiled.key)).index, compiled.key, byte_level())
    tokens = allowed(create_matcher(byte_level(), compiled.grammar_text, index))
    assert {byte_level().token_bytes[token] for token in tokens} == {b"y", b"ye", b"yes", b"n", b"no"}
    assert status_of(stub.FetchIndex, FetchIndexRequest(key="unknown")) == grpc.StatusCode.NOT_FOUND


def test_a_preflight_reports_samples_checked_keywords_and_the_shortest_reply(stub):
    schema = {"type": "array", "items": {"type": ["string", "array"]}, "uniqueItems": True, "minItems": 1}
    samples = ['["a"]', '["a", "a"]', "[]", '["a"', '["a"] ', ""]
    request = request_for(Json(schema, "guided_json"), samples=samples, build_index=True, measure_shortest=True)
    compiled = stub.Compile(request).compiled
    assert compiled.samples_allowed == [True, True, False, False, False, False]
    assert CheckedKeyword(slot=0, path="#", keyword="uniqueItems") in compiled.checked
    assert (compiled.shortest_reply_tokens, compiled.regular, compiled.indexed) == (4, False, False)


def test_markers_in_samples_stand_for_their_tokens(stub):
    root = FreeText("<call>", Regex("[0-9]", "tools"))
    request = request_for(root, samples=["hi", "hi <call>1", "<call>x"], measure_shortest=True)
    compiled = stub.Compile(request).compiled
    assert compiled.samples_allowed == [True, True, False]
    assert not compiled.HasField("shortest_reply_tokens")


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (Regex("(", "tools[1]"), "unterminated subpattern"),
        (Regex(r"\p{Klingon}", "tools[1]"), "Unicode property not found"),
        (Grammar("start: <call>", "tools[1]"), "<call> is a token"),
        (Json({"type": "strin"}, "tools[1]"), "#/type"),
    ],
)
def test_a_refusal_names_the_slot_and_the_cause(stub, node, cause):
    root = Either((sequence(Text("a"), Regex("b", "tools[0]")), sequence(Text("c"), node), Text("d")))
    refusal = stub.Compile(request_for(root)).refusal
    assert refusal.slot == 1
    assert cause in refusal.message
    assert not refusal.message.startswith("1")


@pytest.mark.parametrize(
    ("node", "cause"),
    [(Regex(r"a[^\s\S]", "regex"), "no text matches"), (Text("\ud800"), "surrogate")],
    ids=["regex", "text"],
)
def test_what_nothing_can_fit_is_refused(stub, node, cause):
    assert cause in stub.Compile(request_for(node)).refusal.message


def test_a_busy_port_gets_one_line(service):
    result = subprocess.run([*MORTISE, "compiler", "--listen", service.address], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"mortise: cannot listen on {service.address}")


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_no_process_outlives_it(tmp_path_factory, end):
    address = f"unix:{tmp_path_factory.mktemp('s')}/compiler"
    with Process(*MORTISE, "compiler", "--listen", address) as process:
        process.wait_until(lambda: is_ready(address))
        children = psutil.Process(process.popen.pid).children(recursive=True)
        assert children
        getattr(process.popen, end)()
        assert process.popen.wait(60) == (0 if end == "terminate" else -9)
        while living(children):
            time.sleep(0.05)
        assert "Traceback" not in process.output
