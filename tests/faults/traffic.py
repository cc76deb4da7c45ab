"""Clients that judge every reply with the `jsonschema` package, and the mix of requests that they send."""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.faults.stack import KEY
from tests.support.contract import assert_contract, choices_of
from tests.support.server import CHAT, function, json_schema

# Longer than this is a hang, even on a loaded machine. The product's last-resort time-outs are longer still.
PATIENCE_SECONDS = 100

WORD = {"type": "string", "maxLength": 8}
COUNT = {"type": "integer", "minimum": 0, "maximum": 99}
_numbers = itertools.count()


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def asking(content="Fill it in.", **fields):
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 200, **fields}


def never_seen():
    return {"response_format": json_schema(record(**{f"field_{next(_numbers)}": COUNT}))}


TREE = record(size=COUNT, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]})
TOOLS = [function("pay", amount=COUNT, to=WORD), function("wait", reason={"enum": ["rain", "snow"]})]
CONSTRAINTS = [
    {"response_format": json_schema(record(name=WORD, age=COUNT))},
    {"response_format": json_schema(TREE), "max_tokens": 40},
    {"response_format": json_schema(record(story={"type": "string"})), "max_tokens": 12}
    | {"mortise": {"close_on_budget": True}},
    {"response_format": json_schema(record(tags={"items": COUNT, "type": "array", "maxItems": 3}))},
    {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False},
    {"guided_regex": r"[A-Z]{2}-\d{3}", "n": 2},
    {"guided_choice": ["yes", "no", "perhaps"], "logprobs": True, "top_logprobs": 2},
    {"max_tokens": 8},
]


def mixed(rng, new_share=0.0):
    """Prompts differ in length and share openings, so that cached prefixes are used, copied and evicted."""
    content = f"Topic {rng.randrange(8)}. " * rng.randrange(1, 20) + str(rng.random())
    constraint = never_seen() if rng.random() < new_share else rng.choice(CONSTRAINTS)
    return asking(content, **constraint, stream=rng.random() < 0.5, seed=rng.randrange(2**31))


def judge(body, response):
    choices = choices_of(response)
    assert len(choices) == body.get("n", 1)
    for choice in choices:
        assert_contract(body, choice)
    return choices


class Client:
    def __init__(self, url):
        headers = {"authorization": f"Bearer {KEY}"}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)
        self._threads = ThreadPoolExecutor(32)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._threads.shutdown(wait=False)
        self.http.close()

    def post(self, body, request_id=""):
        return self.http.post(CHAT, json=body, headers={"x-request-id": request_id})

    def ask(self, body, request_id=""):
        """The first choice, of a reply that has been judged."""
        return judge(body, self.post(body, request_id))[0]

    def preflight(self, body):
        return self.http.post("/v1/grammars", json=body).raise_for_status().json()

    def start(self, work, *arguments):
        return self._threads.submit(work, *arguments)

    def stream(self, body):
        return Stream(self, body)


class Stream:
    """A streamed reply that is read in the background."""

    def __init__(self, client, body):
        self.id = f"stream-{next(_numbers)}"
        self._body = body | {"stream": True}
        self._received = b""
        self._reading = client.start(self._read, client.http)

    @property
    def done(self):
        return self._reading.done()

    def wait_until_under_way(self):
        """Until the client has some of the reply, or for a call, which is held back, the stream's first event."""
        events = 1 if "tools" in self._body else 4
        wait_until(lambda: self._received.count(b"data: ") >= events or self.done)
        assert not self.done, self.result()

    def result(self):
        response = self._reading.result(PATIENCE_SECONDS)
        [choice] = judge(self._body, response)
        assert response.text.count('"role"') == 1, "the reply starts twice"
        assert response.text.endswith("data: [DONE]\n\n")
        return choice

    def _read(self, http):
        with http.stream("POST", CHAT, json=self._body, headers={"x-request-id": self.id}) as response:
            for data in response.iter_bytes():
                self._received += data
        headers = {"content-type": response.headers["content-type"]}
        return httpx.Response(response.status_code, headers=headers, content=self._received, request=response.request)


class Load:
    """Mixed requests, for as long as it is entered. Any that fails, is invalid or hangs fails the test.

    `excused` takes a request and the response or the exception that it got, and says whether that is as it should be.
    """

    def __init__(self, client, *, new_share=0.0, excused=lambda body, outcome: False, clients=4, pause=0.05):
        self.outcomes = Counter()
        self._client = client
        self._new_share = new_share
        self._excused = excused
        self._clients = clients
        self._pause = pause
        self._ending = threading.Event()
        self._counting = threading.Lock()

    def __enter__(self):
        self._senders = [self._client.start(self._send, random.Random(seed)) for seed in range(self._clients)]
        return self

    def __exit__(self, failure, *_):
        self._ending.set()
        if not failure:
            for sender in self._senders:
                sender.result(PATIENCE_SECONDS)

    def wait_for(self, replies):
        """Until this many more have come whole and valid."""
        target = self.outcomes["whole"] + replies
        wait_until(lambda: self.outcomes["whole"] >= target or any(sender.done() for sender in self._senders))
        for sender in self._senders:
            if sender.done():
                sender.result()

    def _send(self, rng):
        while not self._ending.wait(self._pause):
            outcome = self._outcome(mixed(rng, self._new_share))
            with self._counting:
                self.outcomes[outcome] += 1

    def _outcome(self, body):
        try:
            response = self._client.post(body)
        except httpx.TransportError as error:
            if self._excused(body, error):
                return "excused"
            raise
        if not response.is_success and self._excused(body, response):
            return "excused"
        return "cut" if judge(body, response)[0].finish == "length" else "whole"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
