"""Requests whose replies are checked, alone or as a steady load."""

import itertools
import json
import threading

import jsonschema

from e2e.support.cluster import eventually

SCHEMA = {
    "type": "object",
    "properties": {"animal": {"enum": ["cat", "dog", "bird"]}, "tame": {"type": "boolean"}},
    "required": ["animal", "tame"],
    "additionalProperties": False,
}
RESPONSE_FORMAT = {"type": "json_schema", "json_schema": {"name": "pet", "schema": SCHEMA}}


def user(text):
    return [{"role": "user", "content": text}]


def ask(client, model, text="Name a pet.", *, stream=False, response_format=RESPONSE_FORMAT):
    """Fails unless the reply is whole and valid. Of a buffered one, returns the report on how it was held."""
    reply = client.chat.completions.create(
        model=model,
        messages=user(text),
        response_format=response_format,
        stream=stream,
        extra_body={"mortise": {"schema_in_prompt": False}},
    )
    if stream:
        choices = [chunk.choices[0] for chunk in reply if chunk.choices]
        content, finish = "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason
    else:
        content, finish = reply.choices[0].message.content, reply.choices[0].finish_reason
    assert finish == "stop"
    jsonschema.validate(json.loads(content), response_format["json_schema"]["schema"])
    return None if stream else reply.mortise


def long_stream(client, model, digits):
    """A stream that cannot end before the model has chosen that many digits, one token each."""
    pattern = f"[0-9]{{{digits}}}"
    return client.chat.completions.create(
        model=model, messages=user("Count."), stream=True, extra_body={"guided_regex": pattern}
    )


def text_of(chunk):
    return "".join(choice.delta.content or "" for choice in chunk.choices)


class Load:
    """Clients that each send one request after another, every other one streamed, until the block ends."""

    def __init__(self, client, model, clients, pause=0.0):
        self.answered = 0
        self.failures = []
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._send, args=(client, model, pause)) for _ in range(clients)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        print(f"{self.answered} requests answered, {len(self.failures)} lost")

    def await_answers(self, count):
        eventually(lambda: self.answered >= count or self.failures, f"{count} answers")

    def _send(self, client, model, pause):
        while not self._stopping.wait(pause):
            number = next(self._numbers)
            try:
                ask(client, model, f"Name pet {number % 7}.", stream=number % 2 == 1)
            except Exception as error:
                self.failures.append(repr(error))
                self._stopping.wait(1)
            else:
                with self._lock:
                    self.answered += 1
