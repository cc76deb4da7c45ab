"""Runs the command as a shell would, and stands in for servers that misbehave."""

import json
import os
import pty
import subprocess
import termios
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from mortise_proto.v2 import worker_pb2
from tests.gateway.served.scripted import END_TOKEN, ScriptedWorker
from tests.support.processes import MORTISE

KEY = "key-for-any-request"
SMALL_KEY = "key-for-few-tokens"
SECONDS = 120


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def records(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


class Command:
    def __init__(self, folder, **variables):
        self.folder = folder
        ambient = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "MORTISE_"))}
        self.variables = ambient | variables

    def save(self, name, content):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def __call__(self, *arguments, stdin=b"", **variables):
        with self.start(*arguments, variables=variables, stdin=subprocess.PIPE) as process:
            out, err = process.communicate(stdin, SECONDS)
        return Outcome(process.returncode, out.decode(), err.decode())

    @contextmanager
    def start(self, *arguments, variables=(), **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        environment = self.variables | dict(variables)
        with subprocess.Popen([*MORTISE, *arguments], cwd=self.folder, env=environment, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def on_terminal(self, stream, *arguments, **variables):
        """With "stdout" or "stderr" on a terminal."""
        screen, device = pty.openpty()
        termios.tcsetwinsize(device, (24, 100))
        with self.start(*arguments, variables=variables, **{stream: device}) as process:
            os.close(device)
            shown = b""
            with suppress(OSError):  # how Linux says that the other end has closed
                while piece := os.read(screen, 4096):
                    shown += piece
            os.close(screen)
            out, err = (shown if each is None else each for each in process.communicate(timeout=SECONDS))
        return Outcome(process.returncode, out.decode(), err.decode())


def wait_until(condition):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class EchoWorker(ScriptedWorker):
    """Answers with the user's message in capitals, so that replies can be told apart in whatever order they come."""

    def __init__(self, script):
        super().__init__(script)
        self.asked = []
        self.held = {}

    def hold(self, prompt):
        return self.held.setdefault(prompt, threading.Event())

    def reset(self):
        for event in self.held.values():
            event.set()
        self.asked, self.held = [], {}

    def Generate(self, request, context):  # noqa: N802
        prompt = self._script.text(request.prompt_tokens).split("user\n")[-1].split("<|im_end|>")[0]
        self.asked.append(prompt)
        if prompt in self.held:
            self.held[prompt].wait(SECONDS)
        tokens = [*self._script.tokenizer.encode(prompt.upper()).ids, END_TOKEN]
        yield self._message(request, tokens, worker_pb2.Start(), worker_pb2.FINISH_REASON_STOP)


def events(*choices):
    """A reply of `other_server`: a stream as any OpenAI-compatible server writes it."""
    body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return 200, {"Content-Type": "text/event-stream"}, body


@contextmanager
def other_server(*replies):
    """Gives each status, headers and body in turn. Yields its URL and the times of the requests."""
    times, remaining = [], iter(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            times.append(time.time())
            status, headers, body = next(remaining)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", times
        finally:
            server.shutdown()
