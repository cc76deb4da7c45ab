"""Sends many mixed requests to a tiny random model while its services are killed in turn, and judges every reply.

    python -m tests.faults.soak [--requests 100000]

It exits with 1 if a reply is invalid or lost, or if the gateway's memory grows.
"""

import argparse
import itertools
import json
import random
import re
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import httpx
import jsonschema

from tests.faults.stack import KEYS, Stack
from tests.faults.tiny import save_tiny_llama
from tests.faults.traffic import COUNT, PATIENCE_SECONDS, WORD, record
from tests.support.contract import Call, Choice, choices_of, events_of
from tests.support.server import CHAT, json_schema

CLIENTS = 24
# Caches fill at first, so memory is compared from this share of the requests on.
WARM_UP_SHARE = 0.2
MOST_GROWTH_BYTES = 32 * 2**20

PRICE = {"type": "number", "minimum": 0.1, "maximum": 9.3, "multipleOf": 0.1}
SCHEMAS = [
    record(name=WORD, age=COUNT),
    record(price=PRICE),
    record(tags={"type": "array", "items": {"enum": ["a", "b", 0.3]}, "maxItems": 2}),
]
# Each with a regex of the same language, by which it is judged.
PATTERNS = [
    ({"guided_regex": r"[A-Z]{2}-\d{2}"}, r"[A-Z]{2}-[0-9]{2}"),
    ({"guided_choice": ["yes", "no", "perhaps"], "mortise": {"draft_choice": False}}, "yes|no|perhaps"),
    ({"guided_grammar": 'root ::= "(" [0-9] ("+" [0-9])? ")"'}, r"\([0-9](\+[0-9])?\)"),
    ({"guided_grammar": 'start: "x=" /[0-9]{1,2}/'}, "x=[0-9]{1,2}"),
]
# A random model wants values that no schema allows, and wanders through whitespace.
OPTIONS = {"on_overrule": "accept", "whitespace": "fixed", "schema_in_prompt": False}


def request_for(rng):
    """Returns a path, a body, and what the reply must fit: a schema, a regex, or None."""
    text = f"Topic {rng.randrange(8)}. " * rng.randrange(1, 6) + str(rng.randrange(1000))
    messages, schema = [{"role": "user", "content": text}], rng.choice(SCHEMAS)
    if rng.random() < 0.005:
        schema = record(**{f"new_{rng.randrange(10**9)}": COUNT})
    fields, regex = rng.choice(PATTERNS)
    tool, stream = {"name": "note", "description": "Notes it."}, rng.random() < 0.5
    one_call = {"tool_choice": "required", "parallel_tool_calls": False}
    forms = [
        (CHAT, {"messages": messages, "response_format": json_schema(schema), "n": rng.choice([1, 1, 2])}, schema),
        (
            CHAT,
            {"messages": messages, "tools": [{"type": "function", "function": tool | {"parameters": schema}}]}
            | one_call,
            schema,
        ),
        (CHAT, {"messages": messages, **fields}, regex),
        (CHAT, {"messages": messages, "max_tokens": 4}, None),
        (
            CHAT,
            {
                "messages": messages,
                "response_format": {"type": "json_object"},
                "max_tokens": 10,
                "mortise": {"close_on_budget": True},
            },
            {"type": "object"},
        ),
        ("/v1/completions", {"prompt": text, **fields}, regex),
        ("/v1/completions", {"prompt": text, "guided_json": schema}, schema),
        (
            "/v1/responses",
            {"input": text, "text": {"format": {"type": "json_schema", "name": "a", "schema": schema}}},
            schema,
        ),
        (
            "/v1/responses",
            {"input": text, "tools": [tool | {"type": "function", "parameters": schema}]} | one_call,
            schema,
        ),
        (
            "/v1/messages",
            {
                "messages": messages,
                "tools": [tool | {"input_schema": schema}],
                "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
            },
            schema,
        ),
        (
            "/generate",
            {"inputs": text, "parameters": {"max_new_tokens": 200, "grammar": {"type": "json", "value": schema}}},
            schema,
        ),
    ]
    path, body, expected = rng.choice(forms)
    budget = {"/v1/responses": {"max_output_tokens": 200}, "/generate": {}}.get(path, {"max_tokens": 200})
    streaming = {"stream": stream} if path != "/generate" else {}
    return path, budget | streaming | body | {"mortise": OPTIONS | body.get("mortise", {})}, expected


def read(response):
    if response.url.path == "/generate":
        return [Choice(events_of(response)[0]["generated_text"], finish="stop")]
    if response.url.path != "/v1/messages":
        return choices_of(response)
    events = events_of(response)
    assert events[-1]["type"] in ("message", "message_stop"), events[-1]
    if events[-1]["type"] == "message":
        # Read again with its decimals, and written back as they were.
        blocks = json.loads(response.text, parse_float=lambda digits: f"<{digits}>")["content"]
        arguments = re.sub(r'"<([-+.eE0-9]+)>"', r"\1", json.dumps(blocks[-1]["input"]))
    else:
        arguments = "".join(event.get("delta", {}).get("partial_json", "") for event in events)
    return [Choice(calls=[Call("note", arguments)], finish="tool_calls")]


def fits(choice, expected):
    """Judges with the `jsonschema` package on exact decimals, or with Python's `re`."""
    if expected is None or choice.finish == "length":
        return not choice.calls
    if isinstance(expected, str):
        return re.fullmatch(expected, choice.content)
    texts = [call.arguments for call in choice.calls] or [choice.content]
    validator = jsonschema.Draft202012Validator(json.loads(json.dumps(expected), parse_float=Decimal))
    return all(validator.is_valid(json.loads(text, parse_float=Decimal)) for text in texts)


def abandon(stack, rng, path, body, key):
    """Leaves in mid-body, at once, or after the reply's first bytes."""
    data, moment = json.dumps(body).encode(), rng.randrange(3)
    head = f"POST {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(data)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", stack.gateway.port), PATIENCE_SECONDS) as connection:
        connection.sendall(head.encode() + (data[:20] if moment == 0 else data))
        if moment == 2:
            connection.recv(64)


def send(stack, http, number):
    """Sends one request, and says how it ended."""
    rng = random.Random(number)
    (path, body, expected), key = request_for(rng), rng.choice(KEYS)
    try:
        if number % 5 == 0:
            abandon(stack, rng, path, body | ({} if path == "/generate" else {"stream": True}), key)
            return "abandoned"
        choices = read(response := http.post(path, json=body, headers={"authorization": f"Bearer {key}"}))
    except (AssertionError, LookupError, OSError, httpx.HTTPError) as error:
        print(f"Request {number} to {path} was lost: {error!r:.400}", flush=True)
        return "lost"
    try:
        valid = len(choices) == body.get("n", 1) and all(fits(choice, expected) for choice in choices)
    except ValueError:
        valid = False
    if not valid:
        print(f"Request {number} to {path} got an invalid reply: {response.text[:600]}", flush=True)
        return "invalid"
    return "cut" if expected and any(choice.finish == "length" for choice in choices) else "valid"


def kill_in_turn(stack, done, seconds, kills):
    for service in itertools.cycle([stack.workers[0], stack.compiler, stack.workers[1], stack.redis]):
        if done.wait(seconds):
            return
        service.kill()
        service.revive()
        service.wait_until(service.is_ready)
        kills[type(service).__name__] += 1


def own_memory(service):
    """Counts what is swapped out too, and no files, so that pages which the kernel reclaims do not hide a leak."""
    status = Path(f"/proc/{service.process.popen.pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s+(\d+)", status)))


def soak(stack, requests, seconds_between_kills):
    outcomes, kills, memory, done, began = Counter(), Counter(), [], threading.Event(), time.monotonic()
    with (
        httpx.Client(base_url=stack.gateway.url, timeout=PATIENCE_SECONDS, trust_env=False) as http,
        ThreadPoolExecutor(CLIENTS) as clients,
        ThreadPoolExecutor(1) as background,
    ):
        killing = background.submit(kill_in_turn, stack, done, seconds_between_kills, kills)
        try:
            for tenth in range(10):
                numbers = range(tenth * requests // 10, (tenth + 1) * requests // 10)
                outcomes.update(clients.map(lambda number: send(stack, http, number), numbers))
                memory.append(own_memory(stack.gateway))
                print(
                    f"{time.monotonic() - began:.0f} s: {dict(outcomes)}, gateway {memory[-1] / 2**20:.0f} MiB",
                    flush=True,
                )
        finally:
            done.set()
        killing.result()
    growth = memory[-1] - memory[round(10 * WARM_UP_SHARE) - 1]
    print(f"Killed: {dict(kills)}. After its warm-up, the gateway grew by {growth / 2**20:.0f} MiB.")
    return not (outcomes["invalid"] or outcomes["lost"]) and growth < MOST_GROWTH_BYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--seconds-between-kills", type=float, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--model", save_tiny_llama(Path(folder)), "--kv-cache-size", "4Mi", "--context-length", 2048]
        with Stack(Path(folder), *flags) as stack:
            stack.mend()
            return soak(stack, options.requests, options.seconds_between_kills)


if __name__ == "__main__":
    sys.exit(not main())
