"""Workers that fail, clients that leave, and a gateway that is told to stop."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.gateway.served.scripted import HANG, ScriptedWorker
from tests.gateway.served.test_promise import both_ways
from tests.support.contract import choices_of, error_of, events_of
from tests.support.processes import free_port
from tests.support.server import CHAT


@both_ways
def test_a_client_that_leaves_cancels_its_generation(gateway, script, stream):
    script.write(["Once", HANG])
    body = json.dumps({"messages": [{"role": "user", "content": "Go."}], "stream": stream})
    with socket.create_connection(("127.0.0.1", gateway.port)) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        assert script.hanging.wait(60)
    assert script.cancelled.wait(60)


def test_a_choice_that_fails_cancels_the_others(gateway, script):
    script.write(["One", HANG], [script.hanging, grpc.StatusCode.INTERNAL])
    error_of(gateway.chat(n=2), 500)
    assert script.cancelled.wait(60)


@both_ways
def test_a_reply_outlives_its_worker(gateway, script, stream):
    script.write(["Once upon", grpc.StatusCode.UNAVAILABLE], " a time.")
    assert choices_of(gateway.chat(stream=stream))[0].content == "Once upon a time."
    first, second = script.requests
    assert script.text(second.generated_tokens) == "Once upon"
    assert first.sampling == second.sampling


@both_ways
def test_a_full_queue_is_a_429_before_any_stream_opens(gateway, script, stream):
    script.write([grpc.StatusCode.RESOURCE_EXHAUSTED])
    reply = gateway.chat(stream=stream)
    assert error_of(reply, 429)["type"] == "rate_limit_error"
    assert int(reply.headers["retry-after"]) > 0


def test_a_failure_in_mid_stream_is_an_error_event(gateway, script):
    script.write(["Once", grpc.StatusCode.INTERNAL])
    assert events_of(gateway.chat(stream=True))[-1]["error"]["type"] == "server_error"


def test_the_request_id_reaches_the_worker_and_comes_back(gateway, script):
    script.write("Hi.")
    reply = gateway.http.post("/v1/completions", json={"prompt": "Go"}, headers={"x-request-id": "order-17"})
    assert (reply.headers["x-request-id"], script.requests[0].request_id) == ("order-17", "order-17/0")


class TestTwoWorkersAndAKey:
    @pytest.fixture(scope="class")
    @classmethod
    def setting(cls, script, start_gateway):
        admin = free_port()
        with ScriptedWorker(script) as one, ScriptedWorker(script) as two:
            flags = ["--worker", one.address, "--worker", two.address, "--admin-port", admin, "--drain-seconds", 1]
            with start_gateway(*flags, env={"MORTISE_API_KEY": "sesame"}) as gateway:
                gateway.http.headers["authorization"] = "Bearer sesame"
                yield gateway, (one, two), f"http://127.0.0.1:{admin}"

    @pytest.mark.parametrize("header", ["", "sesame", "Bearer sesam", "Bearer sésame".encode()])
    def test_only_the_key_opens_it(self, setting, header):
        gateway, *_ = setting
        assert (
            error_of(gateway.http.get("/v1/models", headers={"authorization": header}), 401)["code"]
            == "invalid_api_key"
        )
        assert gateway.http.get("/health", headers={"authorization": header}).is_success

    def test_a_full_worker_is_passed_over(self, setting, script):
        gateway, workers, _ = setting

        def both_serve():
            script.write("Hi.")
            gateway.chat(f"Prompt {sum(worker.served for worker in workers)}")
            return all(worker.served for worker in workers)

        gateway.wait_until(both_serve)
        before = [worker.served for worker in workers]
        script.write([grpc.StatusCode.RESOURCE_EXHAUSTED], "Hi.")
        assert choices_of(gateway.chat())[0].content == "Hi."
        assert [worker.served - 1 for worker in workers] == before

    def test_what_outlasts_the_drain_ends_in_an_error_event(self, setting, script):
        gateway, _, admin = setting
        script.write(["Once", HANG])
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(gateway.chat, stream=True)
            assert script.hanging.wait(60)
            assert gateway.http.get(f"{admin}/load").json()["models"] == {"default": 1}
            gateway.popen.terminate()
            assert "shutting down" in events_of(reply.result())[-1]["error"]["message"]
        assert gateway.popen.wait(60) == 0
        assert "Traceback" not in gateway.output
