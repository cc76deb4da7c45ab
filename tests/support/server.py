"""A running `mortise serve` or `mortise gateway`, and clients for it."""

import json
import socket
from contextlib import contextmanager, suppress
from http.client import HTTPResponse

import httpx
import openai

from tests.support.processes import MORTISE, Process, free_port

CHAT = "/v1/chat/completions"


class Server(Process):
    def __init__(self, *arguments, command=(*MORTISE, "serve"), **settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.base_url = f"{self.url}/v1"
        self.http = httpx.Client(base_url=self.url, timeout=240, trust_env=False)
        self.openai = openai.OpenAI(base_url=self.base_url, api_key="unused", max_retries=0)
        super().__init__(*command, *arguments, "--port", self.port, **settings)

    def answers(self, path):
        with suppress(httpx.TransportError):
            return self.http.get(path).is_success
        return False

    def chat(self, content="Hello.", **fields):
        """The raw HTTP reply."""
        return self.http.post(CHAT, json={"messages": [{"role": "user", "content": content}], **fields})

    def __exit__(self, *details):
        self.http.close()
        self.openai.close()
        super().__exit__(*details)


@contextmanager
def serving(*arguments, **settings):
    with Server(*arguments, **settings) as server:
        server.wait_until(lambda: server.answers("/ready"), seconds=600)
        yield server


def connect(server, buffer_bytes=None):
    """A bare socket, for a client that misbehaves."""
    client = socket.socket()
    if buffer_bytes:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_bytes)
    client.settimeout(120)
    client.connect(("127.0.0.1", server.port))
    return client


def post(client, path, body, headers=None, *, wait=True):
    """Sends a request on such a socket, and reads no more than the head of its reply."""
    data = json.dumps(body)
    lines = [f"POST {path} HTTP/1.1", f"content-length: {len(data)}", *map(": ".join, (headers or {}).items())]
    client.sendall("\r\n".join([*lines, "", data]).encode())
    if not wait:
        return None
    (reply := HTTPResponse(client)).begin()
    return reply


def json_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def function(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": parameters}}
