"""`mortise serve` as a process: how it starts, fails to start and stops."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from importlib.metadata import version

import psutil
import pytest
import redis

from tests.support.contract import choices_of, error_of
from tests.support.processes import MODEL, MORTISE, living
from tests.support.server import serving

SMALL = ("--kv-cache-size", "64Mi", "--context-length", "1024")
ENDLESS = {"guided_regex": "[a-z ]{2000}"}


def family_of(server):
    return psutil.Process(server.popen.pid).children(recursive=True)


def assert_all_end(processes):
    deadline = time.monotonic() + 60
    while alive := living(processes):
        assert time.monotonic() < deadline, [each.cmdline() for each in alive]
        time.sleep(0.05)


def last_words(*arguments):
    done = subprocess.run([*MORTISE, "serve", *map(str, arguments)], capture_output=True, text=True, timeout=240)
    assert done.returncode != 0
    [line] = [line for line in done.stderr.splitlines() if " INFO " not in line]
    return line


def test_the_printed_request_works_and_ctrl_c_leaves_nothing_behind(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    with serving(MODEL, *SMALL, "--name", "it's smol", "--api-key", "sesame", env={"TMPDIR": str(folder)}) as server:
        server.wait_until(lambda: "curl" in server.output)
        command = re.search("curl .*", server.output)[0]
        reply = json.loads(
            subprocess.check_output(["sh", "-c", command], env=os.environ | {"OPENAI_API_KEY": "sesame"})
        )
        assert reply["model"] == "it's smol"
        assert "city" in json.loads(reply["choices"][0]["message"]["content"])

        family = family_of(server)
        server.http.headers["authorization"] = "Bearer sesame"
        body = {"prompt": "Go", "stream": True, **ENDLESS}
        with server.http.stream("POST", "/v1/completions", json=body) as stream:
            os.killpg(server.popen.pid, signal.SIGINT)
            assert "shutting down" in stream.read().decode()
        assert server.popen.wait(60) == 0
        assert_all_end(family)
        assert "Traceback" not in server.output
        assert not list(folder.glob("mortise-*"))


@pytest.mark.parametrize("quantization", ["int8", "int4"])
def test_a_quantised_model_answers_and_each_service_shows_the_version(tmp_path, quantization):
    config = tmp_path / "models.yaml"
    spec = {"model": MODEL, "quantization": quantization, "contextLength": 512, "kvCacheSize": "64Mi"}
    config.write_text(json.dumps({"metadata": {"name": "smol"}, "spec": spec}))
    with serving("--config", config) as server:
        assert re.search(rf"the native runner \(\w+, {quantization}\)", server.output)
        reply = server.chat("What is the capital of France?", guided_choice=["Rome", "Paris"], temperature=0)
        assert choices_of(reply)[0].content == "Paris"

        ours, page = version("mortise-serve"), server.http.get("/metrics").text
        shown = re.findall(r'^mortise_build_info\{.*component="(\w+)".*version="(.+?)"', page, re.MULTILINE)
        assert set(shown) == {(component, ours) for component in ("gateway", "compiler", "worker")}
    assert ours in subprocess.check_output([*MORTISE, "--version"], text=True)


def test_a_config_file_with_redis_and_children_that_die(tmp_path, redis_url):
    config = tmp_path / "models.yaml"
    spec = {"model": MODEL, "aliases": ["gpt-4o"], "toolFormat": "hermes", "contextLength": 512, "kvCacheSize": "64Mi"}
    spec |= {"options": {"closeOnBudget": True}, "warmup": ['{"guided_regex": "a+b"}', '{"guided_regex": "("}']}
    config.write_text(json.dumps({"metadata": {"name": "smol"}, "spec": spec}))
    with serving("--config", config, "--redis-url", redis_url) as server:
        cards = {card.id: (card.root, card.context_length, card.tool_format) for card in server.openai.models.list()}
        assert cards == dict.fromkeys(["smol", "gpt-4o"], ("smol", 512, "hermes"))
        error_of(server.chat(model="other"), 404)
        assert choices_of(server.chat(model="gpt-4o", guided_regex="[a-z ]{40,}!", max_tokens=50))[0].finish == "stop"
        server.wait_until(lambda: "smol: warmup[1]: guided_regex" in server.output)
        with redis.Redis.from_url(redis_url) as cache:
            assert cache.dbsize()

        for child in psutil.Process(server.popen.pid).children():
            if "mortise_cli.embedded.child" in child.cmdline():
                child.kill()
        assert server.chat(max_tokens=2).status_code == 200
        assert server.http.post("/v1/grammars", json={"guided_regex": "a+b"}).json()["cache"] == "hit"

        family = family_of(server)
        server.popen.kill()
        assert_all_end(family)


def test_sigterm_lets_a_reply_finish():
    with serving(MODEL, *SMALL) as server:
        body = {"prompt": "Go", "stream": True, "max_tokens": 60, **ENDLESS}
        with server.http.stream("POST", "/v1/completions", json=body) as stream:
            server.popen.terminate()
            stream.read()
        assert choices_of(stream)[0].finish == "length"
        assert server.popen.wait(60) == 0


def test_a_busy_port_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            last_words(MODEL, "--port", port) == f"mortise: cannot listen on 127.0.0.1:{port}: address already in use"
        )


def test_a_missing_model_gets_one_line(tmp_path):
    assert re.match("mortise: .*no-such-model", last_words(tmp_path / "no-such-model", "--port", 0))


def test_too_little_memory_gets_one_line():
    assert re.match("mortise: .*memory", last_words(MODEL, "--port", 0, "--kv-cache-size", "900Ti"))
