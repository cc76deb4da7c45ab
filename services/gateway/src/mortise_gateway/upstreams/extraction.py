"""Finds an answer or calls in text that no mask has shaped."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from mortise_gateway.generation.locate import offset_of
from mortise_gateway.request import Tool
from mortise_gateway.tool_formats.cursor import MalformedError
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.tool_formats.parser import Expectation
from mortise_gateway.tool_formats.whole import WholeReply
from mortise_gateway.upstreams.schemas import WRAPPED
from mortise_grammar.constraint import Spacing

_DECODER = json.JSONDecoder()
_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
# A JSON string cannot hold a line break, so a fence at the start of a line is never inside one.
_FENCED = re.compile(r"(`{3,})[\w+-]*[ \t]*\r?\n(.*?)(?:\r?\n[ \t]*\1|\1\s*\Z|\Z)|(`+)([^`\n]+)\3", re.DOTALL)
_CALL_START = re.compile(r'\{\s*"(?:name|arguments|parameters)"\s*:')
_SPACE_OR_STRING = re.compile(r'("(?:[^"\\]|\\.)*")|\s*([,:])\s*|\s+')
_MOST_BLOCKS = 8


class WrittenCall(NamedTuple):
    name: str
    arguments: str


def split_thought(text: str) -> tuple[str, str]:
    """For a server that leaves a model's thinking in the content."""
    match = _THOUGHT.match(text)
    return (match[1].strip(), text[match.end() :]) if match else ("", text)


def candidates(text: str, *, is_json: bool) -> list[str]:
    """What the answer may be. The first is the likeliest, which a complaint should be about."""
    blocks = [match[2] or match[4] or "" for match in islice(_FENCED.finditer(text), _MOST_BLOCKS)]
    if not is_json:
        return [text, text.strip(), *blocks, *(block.strip() for block in blocks)]
    values = [*(block.strip() for block in blocks), text.strip()]
    if start := re.search(r"[{\[]", text):
        with suppress(ValueError, RecursionError):
            values.append(_value_at(text, start.start()))
    return sorted(values, key=lambda value: not _is_json(value))


def unwrapped(text: str, *, is_json: bool) -> list[str]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        value = json.loads(text)[WRAPPED]
        if is_json or isinstance(value, str):
            return [_value_at(text, offset_of(text, [WRAPPED])) if is_json else value]
    return [text]


def unfenced(text: str) -> str:
    """Of a reply that was cut short."""
    match = _FENCED.search(text)
    return match[2] if match and match[1] else text


def respaced(text: str, spacing: Spacing) -> str:
    after = " " if spacing == "fixed" else ""
    return _SPACE_OR_STRING.sub(lambda match: match[1] or (match[2] + after if match[2] else ""), text)


def calls_in(text: str, form: ToolFormat, tools: Sequence[Tool]) -> Iterator[WrittenCall]:
    """Yields the whole calls, and raises MalformedError at a broken one."""
    if '"name"' not in form.call:
        for tool, written in WholeReply(text, Expectation(form, tuple(tools))).calls():
            yield WrittenCall(tool.name, written)
        return
    # With no mask, models vary the markup and the whitespace around a call, but not its JSON.
    position = count = 0
    while start := _CALL_START.search(text, position):
        try:
            call, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise MalformedError(f"a call is not JSON: {error}") from None
        written = text[start.start() : position]
        key = "arguments" if "arguments" in call else "parameters"
        arguments = call.get(key, "{}")
        count += 1
        yield WrittenCall(
            str(call.get("name")),
            arguments if isinstance(arguments, str) else _value_at(written, offset_of(written, [key])),
        )
    if form.trigger and (form.trigger in text[position:] or (not count and form.trigger in text)):
        raise MalformedError(f"no JSON with a name and arguments follows {form.trigger}")


def _value_at(text: str, start: int) -> str:
    return text[start : _DECODER.raw_decode(text, start)[1]]


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return False
