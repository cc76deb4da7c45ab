"""Writes and reads a call's arguments in each notation. All are read into JSON as they arrive."""

import json
import re
from collections.abc import Callable, Mapping

from mortise_gateway.core.scanner import Scanner
from mortise_gateway.tool_formats.cursor import Cursor, CutShortError, MalformedError, Reader
from mortise_grammar import exact_json
from mortise_grammar.constraint import Notation, Schema
from mortise_grammar.notation import raw_string_keys

Sink = Callable[[str], object]

_JSON_WORDS = {"True": "true", "False": "false", "None": "null"}
_WORD = re.compile(r"[\w.+-]*")
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"', re.DOTALL)


def to_json(value: object) -> str:
    return exact_json.dumps(value, ensure_ascii=False)


def write_arguments(notation: Notation, arguments: object) -> str:
    """Writes the arguments. Any that are not a mapping are a broken call from the history, and stay as they are."""
    if notation.kind == "json":
        return to_json(arguments)
    if not isinstance(arguments, Mapping):
        return f"{arguments}\n" if notation.kind == "tags" else to_json(arguments)
    if notation.kind == "python":
        return ", ".join(f"{key}={_write_value(notation, value)}" for key, value in arguments.items())
    if notation.kind == "tags":
        return notation.separator.join(_write_tagged(notation, key, value) for key, value in arguments.items())
    return _write_value(notation, arguments)


def read_arguments(notation: Notation, cursor: Cursor, schema: Schema, sink: Sink) -> Reader[None]:
    """Takes the arguments from the cursor, and passes them on as pieces of JSON."""
    if notation.kind == "json":
        sink((yield from cursor.expect("{")))
        yield from _pass_object_on(cursor, sink)
        return
    if notation.kind == "gemma":
        yield from cursor.expect("{")
    sink("{")
    if notation.kind == "tags":
        yield from _read_tags(notation, cursor, raw_string_keys(schema), sink)
    else:
        yield from _read_bare_members(notation, cursor, sink)
    sink("}")


def around_string(notation: Notation, key: str) -> tuple[str, str]:
    """Returns the text before and after a sole string argument."""
    before, _, after = write_arguments(notation, {key: "VALUE"}).rpartition("VALUE")
    return before, after


def read_string(notation: Notation, cursor: Cursor) -> Reader[str]:
    """Reads the value of a string whose opening has been taken. What ends it stays pending."""
    if notation.end_of_raw:
        return (yield from _read_until(cursor, notation.end_of_raw))
    return (yield from _read_escaped(cursor, '"'))


def _write_tagged(notation: Notation, key: str, value: object) -> str:
    if isinstance(value, str):
        return notation.before_key + key + notation.after_key + value + notation.after_value
    after_key = (*notation.after_other_keys, notation.after_key)[0]
    return notation.before_key + key + after_key + to_json(value) + notation.after_value


def _write_value(notation: Notation, value: object) -> str:
    is_gemma = notation.kind == "gemma"
    comma = "," if is_gemma else ", "
    match value:
        case Mapping():
            keys = (f"{key}:" if is_gemma else f"{to_json(key)}: " for key in value)
            members = (key + _write_value(notation, item) for key, item in zip(keys, value.values(), strict=True))
            return f"{{{comma.join(members)}}}"
        case list():
            return f"[{comma.join(_write_value(notation, item) for item in value)}]"
        case str() if is_gemma:
            return notation.quote + value + notation.quote
        case None | bool() if not is_gemma:
            return repr(value)
    return to_json(value)


def _pass_object_on(cursor: Cursor, sink: Sink) -> Reader[None]:
    """Passes on a JSON object as it arrives. Its opening brace has been taken."""
    scanner = Scanner(depth=0)
    scanner.feed("{")
    while True:
        passed = len(scanner.text)
        scanner.feed(cursor.pending)
        end = scanner.slot.end
        if text := cursor.take(len(cursor.pending) if end is None else end - passed):
            sink(text)
        if end is not None:
            return
        yield from cursor.more()


def _read_tags(notation: Notation, cursor: Cursor, raw_keys: frozenset[str], sink: Sink) -> Reader[None]:
    opening, comma = notation.before_key, ""
    while (yield from cursor.look([opening])):
        cursor.take(len(opening))
        ends = notation.after_key, *notation.after_other_keys
        key = yield from _read_until(cursor, *ends)
        end = yield from cursor.expect(*ends)
        is_raw = end == notation.after_key if notation.after_other_keys else key in raw_keys
        if is_raw:
            value = to_json((yield from read_string(notation, cursor)))
        else:
            value = yield from _read_value(notation, cursor)
        yield from cursor.expect(notation.after_value)
        sink(f"{comma}{to_json(key)}: {value}")
        opening, comma = notation.separator + notation.before_key, ", "
    if opening.startswith(cursor.pending):
        raise CutShortError  # another argument might have followed
    if not comma and notation.blank and (yield from cursor.look([notation.blank])):
        cursor.take(len(notation.blank))


def _read_bare_members(notation: Notation, cursor: Cursor, sink: Sink) -> Reader[None]:
    sign, closer = ("=", ")") if notation.kind == "python" else (":", "}")
    comma = ""
    while not (yield from cursor.look([closer])):
        key = yield from _read_until(cursor, sign)
        cursor.take(1)
        value = yield from _read_value(notation, cursor)
        yield from _read_until(cursor, ",", closer)
        sink(f"{comma}{to_json(key.strip())}: {value}")
        comma = ", "
        if cursor.pending.startswith(","):
            cursor.take(1)
    if notation.kind == "gemma":
        cursor.take(1)


def _read_value(notation: Notation, cursor: Cursor) -> Reader[str]:
    """Reads one value, and returns it as JSON."""
    pieces: list[str] = []
    brackets: list[str] = []
    while True:
        while not cursor.pending:
            yield from cursor.more()
        sign = cursor.pending[0]
        awaits_key = brackets[-1:] == ["{"] and pieces[-1] in ("{", ",") and sign != "}"
        if awaits_key and notation.kind == "gemma":
            pieces.append(to_json((yield from _read_until(cursor, ":"))))
        elif sign in "{[]},:" or sign.isspace():
            pieces.append(cursor.take(1))
            if sign in "{[":
                brackets.append(sign)
            elif sign in "]}" and brackets:
                brackets.pop()
        else:
            pieces.append((yield from _read_scalar(notation, cursor)))
        if not brackets and not sign.isspace():
            return "".join(pieces).lstrip()


def _read_scalar(notation: Notation, cursor: Cursor) -> Reader[str]:
    if quote := (yield from cursor.look([notation.quote] if notation.quote else ['"', "'"])):
        cursor.take(len(quote))
        text = yield from (read_string(notation, cursor) if notation.quote else _read_escaped(cursor, quote))
        cursor.take(len(quote))
        return to_json(text)
    while (word := _WORD.match(cursor.pending)) and word.end() == len(cursor.pending):
        yield from cursor.more()
    if not word or not word[0]:
        if cursor.ended and notation.quote.startswith(cursor.pending):
            raise CutShortError
        raise MalformedError(f"{cursor.pending[:40]!r} stands where a value should")
    cursor.take(word.end())
    return _JSON_WORDS.get(word[0], word[0])


def _read_escaped(cursor: Cursor, quote: str) -> Reader[str]:
    pieces: list[str] = []
    while (yield from cursor.until([quote, "\\"], pieces.append)) != quote:
        while len(cursor.pending) < 2:
            yield from cursor.more()
        pieces.append(cursor.take(2))
    body = _ESCAPE_OR_QUOTE.sub(lambda found: {'"': '\\"', "\\'": "'"}.get(found[0], found[0]), "".join(pieces))
    try:
        text: str = json.loads(f'"{body}"', strict=False)
        return text.encode().decode()
    except ValueError as error:
        raise MalformedError(f"an argument is not a well-formed string: {error}") from None


def _read_until(cursor: Cursor, *ends: str) -> Reader[str]:
    pieces: list[str] = []
    if not (yield from cursor.until(ends, pieces.append)):
        raise CutShortError
    return "".join(pieces)
