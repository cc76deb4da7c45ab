"""Finds the one answer in a reply that no mask has shaped.

Only the reply's layout decides what the answer is. Validity never does: a fragment of a wrong answer is often valid.
"""

import json
import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from mortise_gateway.backends.upstream.schemas import WRAPPED
from mortise_gateway.core.scanner import Scanner

# Numbers stay text, so none is too long to read.
_DECODER = json.JSONDecoder(parse_int=str.encode, parse_float=str.encode)
_LINE_WITH_FENCE = re.compile(r"^[^\n]*?```[^\n]*+", re.MULTILINE)
_FENCE = re.compile(r"`{3,}+")
_LANGUAGE = re.compile(r"[\w+#.-]*+")
_OPENING_BRACKET = re.compile(r"[{\[]")
_JSON_OPENING = re.compile(r'[{\[]\s*+["{\[]')
_MOST_FENCES = 1024
_SEVERAL = "it has more than one possible answer; write one alone, inside a longer fence if it has backticks"


class UnclearAnswerError(Exception):
    """The reply has no one clear answer. The message is worded for the model too."""


class _Block(NamedTuple):
    start: int
    language: str
    content: str


def json_in(text: str) -> str:
    """Returns the JSON that the reply gives. If it gives none, returns the text for the validator to complain of."""
    if is_json(text := text.strip()):
        return text
    blocks = [block for block in _blocks(text) if _meant_as_json(block)]
    if blocks and not _leaves_a_bracket_open(text[: blocks[0].start]):
        return _only([block.content.strip() for block in blocks])
    return _code_span(text) or _json_in_prose(text)


def readings(text: str, *, fenced: bool, backticks: bool) -> list[str]:
    """Returns an answer that is not JSON, as it stands and then without what may be only its setting.

    `fenced` says that a code block was asked for, and `backticks` that the constraint names that character.
    """
    whole = [text, text.strip()]
    try:
        blocks = [block.content for block in _blocks(text)]
        inner = _only(blocks) if blocks else _code_span(text.strip())
    except UnclearAnswerError:
        if fenced:
            raise
        inner = None
    if inner is None:
        return whole
    if not fenced:
        return [*whole, inner, inner.strip()]
    return [inner, inner.strip(), *(whole if backticks else ())]


def unwrapped(text: str, *, as_json: bool) -> str:
    """Returns the one member of the object that the answer was asked for in."""
    text, scanner = json_in(text), Scanner(depth=1)
    slots = scanner.feed(text) if is_json(text) else []
    value = scanner.text_of(slots[0]) if [slot.path for slot in slots] == [(WRAPPED,), ()] else ""
    if not value or not (as_json or value.startswith('"')):
        raise UnclearAnswerError(f'it must be a JSON object whose one member is "{WRAPPED}"')
    return value if as_json else str(json.loads(value))


def unfenced(text: str) -> str:
    """Returns as much of the answer as a reply that was cut short has."""
    with suppress(UnclearAnswerError):
        if len(blocks := _blocks(text)) == 1:
            return blocks[0].content
    return text


def _blocks(text: str) -> list[_Block]:
    """Finds the fenced code blocks. A fence opens one only at the end of a line, so never inside a JSON string."""
    lines = list(islice(_LINE_WITH_FENCE.finditer(text), _MOST_FENCES + 1))
    if len(lines) > _MOST_FENCES:
        raise UnclearAnswerError(_SEVERAL)
    blocks: list[_Block] = []
    opening, body, width, depth = _Block(0, "", ""), 0, 0, 0
    for line in lines:
        fence = _FENCE.search(line[0])
        assert fence
        before, after = line[0][: fence.start()], line[0][fence.end() :].rstrip()
        if not depth:
            if "`" not in before and _LANGUAGE.fullmatch(after.lstrip()):
                opening, body, width, depth = _Block(line.start(), after.strip(), ""), line.end() + 1, len(fence[0]), 1
        elif len(fence[0]) >= width and not before.strip():
            # A fence that names a language opens a block within the block.
            depth += 1 if after and _LANGUAGE.fullmatch(after) else -1
            if not depth:
                blocks.append(opening._replace(content=text[body : line.start()].removesuffix("\n").removesuffix("\r")))
    if depth:
        rest = text[body:]
        closed = rest.rstrip().removesuffix("`" * width)
        blocks.append(opening._replace(content=rest if closed == rest.rstrip() else closed))
    return blocks


def _only(contents: list[str]) -> str:
    if len(set(contents)) > 1:
        raise UnclearAnswerError(_SEVERAL)
    return contents[0]


def _code_span(text: str) -> str | None:
    """Returns the code of a reply that is one span of inline code and nothing else."""
    code = text.strip("`")
    marks = text[: len(text) - len(text.lstrip("`"))]
    return code if code and marks and marks not in code and text == marks + code + marks else None


def _json_in_prose(text: str) -> str:
    """Takes all from the first bracket to the last, so that no part of a broken value can pass for the value."""
    if not (first := _OPENING_BRACKET.search(text)):
        return text
    start, end = first.start(), max(text.rfind("}"), text.rfind("]")) + 1
    before, value, after = text[:start], text[start:end], text[end:]
    if end <= start or _OPENING_BRACKET.search(after):
        return text[start:]
    if not is_json(value):
        return value
    # A sentence may well mention `[1]` or `{}`, but hardly an object with members that is not its answer.
    has_members = value[0] == "{" and bool(value[1:-1].strip())
    lead, trail = before.rpartition("\n")[2].strip(), after.partition("\n")[0].strip()
    set_apart = (not lead or lead.endswith(":")) and trail in ("", ".")
    is_member = lead.removesuffix(":").rstrip().endswith('"')
    if is_member or not (has_members or set_apart):
        raise UnclearAnswerError("its JSON is part of other text; write the JSON alone")
    return value


def _meant_as_json(block: _Block) -> bool:
    content = block.content.strip()
    return block.language.lower() in ("", "json") or content.startswith(("{", "[")) or is_json(content)


def _leaves_a_bracket_open(text: str) -> bool:
    """Whether the text ends inside an object or an array, in which case what follows is a part of that."""
    if text.count("{") > text.count("}") or text.count("[") > text.count("]"):
        return True
    # A closing bracket may stand in a string. Only what begins as JSON has strings: a quote in prose may be inches.
    position = 0
    while bracket := _JSON_OPENING.search(text, position):
        if not (ended := Scanner(depth=0, start=bracket.start()).feed(text)):
            return True
        position = ended[0].end or len(text)
    return False


def is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        _DECODER.decode(text)
        return True
    return False
