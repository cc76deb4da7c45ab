"""Parses a reply as it arrives. It follows the layout that the grammar was built from, so it never has to guess."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from mortise_gateway.core.request import Tool
from mortise_gateway.tool_formats.cursor import Cursor, CutShortError, Reader
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.tool_formats.notations import read_arguments, read_string


@dataclass(frozen=True, slots=True)
class TextPiece:
    text: str
    # Where the piece ends in the reply's text.
    end: int


@dataclass(frozen=True, slots=True)
class CallStart:
    tool: Tool
    # Where the arguments start in the reply's text.
    start: int


@dataclass(frozen=True, slots=True)
class ArgumentsPiece:
    """A piece of a call's arguments as JSON, whatever the notation. Under an input grammar it is the bare input."""

    text: str
    end: int


@dataclass(frozen=True, slots=True)
class CallEnd:
    pass


@dataclass(frozen=True, slots=True)
class Stopped:
    # Empty where the format's own markup has ended the answer.
    stop: str


@dataclass(frozen=True, slots=True)
class Declined:
    pass


Piece: TypeAlias = TextPiece | CallStart | ArgumentsPiece | CallEnd | Stopped | Declined


@dataclass(frozen=True)
class Expectation:
    """What the reply's grammar lets the model write."""

    tool_format: ToolFormat
    tools: tuple[Tool, ...] = ()
    # The answer is under a constraint, so neither stop strings nor a trigger count inside it.
    constrained: bool = False
    stop: tuple[str, ...] = ()
    before_answer: str = ""
    # Whitespace before free text is an artefact of what came before it.
    trim_start: bool = False
    # Markup after the answer, which ends it.
    after_answer: str = ""


class ReplyParser:
    """Cuts a reply into pieces of text and calls. A broken call raises MalformedError, and never passes for text."""

    def __init__(self, expectation: Expectation) -> None:
        # Until this is set, a stop string is text like any other.
        self.may_stop = True
        self._expected = expectation
        self._format = expectation.tool_format
        self._cursor = Cursor()
        self._pieces: list[Piece] = []
        self._blank = ""
        self._trimming = expectation.trim_start
        self._answered = False
        self._cut = False
        self._reader = self._read()

    def feed(self, text: str) -> list[Piece]:
        self._cursor.pending += text
        next(self._reader, None)
        pieces, self._pieces = self._pieces, []
        return pieces

    def end(self, *, cut: bool) -> list[Piece]:
        self._cursor.ended, self._cut = True, cut
        return self.feed("")

    def _read(self) -> Reader[None]:
        with suppress(CutShortError):
            yield from self._reply()

    def _reply(self) -> Reader[None]:
        cursor, expected = self._cursor, self._expected
        triggers = self._format.triggers if expected.tools and not expected.constrained else ()
        if expected.tools and not (yield from self._is_answer(triggered=bool(triggers))):
            return
        if expected.tools and self._format.answer_frame:
            yield from self._message()
            return
        if expected.before_answer and (yield from cursor.look([expected.before_answer])):
            cursor.take(len(expected.before_answer))
        if (yield from self._answer(triggers)) is None:
            return
        if not (yield from cursor.look(self._format.declines)):
            yield from self._calls(at_start=False)
        elif not self._answered:
            self._pieces.append(Declined())

    def _is_answer(self, *, triggered: bool) -> Reader[bool]:
        """Tells whether the reply starts as an answer. If it starts with calls or a decline, it reads those."""
        cursor, tool_format = self._cursor, self._format
        beginnings = [] if triggered else tool_format.beginnings(self._expected.tools)
        options = [*beginnings, *(tool_format.before_calls + text for text in tool_format.declines)]
        found = yield from cursor.look(options)
        if found in beginnings:
            if found == tool_format.preamble:
                cursor.take(len(tool_format.preamble))
            yield from self._calls(at_start=True)
        elif found:
            self._pieces.append(Declined())
        # What may be the start of a call must not show as text.
        undecided = self._cut and not triggered and cursor.begins(options)
        return not found and not undecided

    def _message(self) -> Reader[None]:
        """Reads text that has a header. It is the answer, or else comes before calls."""
        cursor, preface = self._cursor, self._format.preface
        headers = self._format.headers
        if not (header := (yield from cursor.look(headers))) and cursor.begins(headers):
            return
        cursor.take(len(header or ""))
        if found := (yield from self._answer([preface.closing] if preface and header == preface.opening else [])):
            cursor.take(len(found))
            yield from self._calls(at_start=True)

    def _answer(self, triggers: Sequence[str]) -> Reader[str | None]:
        """Reads the answer, and returns the trigger that ends it, which stays pending."""
        cursor, expected = self._cursor, self._expected
        if expected.constrained:
            # Most tokens pass through here, and nothing is looked for in them.
            while True:
                if cursor.pending:
                    self._pieces.append(TextPiece(cursor.take(len(cursor.pending)), cursor.position))
                if cursor.ended:
                    return None
                yield
        ends = [*triggers, *filter(None, [expected.after_answer])]
        while found := (yield from cursor.until([*ends, *expected.stop], lambda text: self._add_text(text, triggers))):
            if found in ends or self.may_stop:
                break
            self._add_text(cursor.take(len(found)), triggers)
        if found in triggers:
            return found
        if self._blank:
            self._pieces.append(TextPiece(self._blank, cursor.position))
        if found:
            self._pieces.append(Stopped("" if found in ends else found))
        return None

    def _add_text(self, text: str, triggers: Sequence[str]) -> None:
        if self._trimming:
            text = text.lstrip()
            self._trimming = not text
        for trigger in triggers if self._cut else ():
            if trigger.startswith(tail := text[max(text.rfind(trigger[0]), 0) :]):
                text = text.removesuffix(tail)
        if triggers:
            # Whitespace waits, because before a call it belongs to the markup.
            text = self._blank + text
            visible = text.rstrip()
            text, self._blank = visible, text[len(visible) :]
        if text:
            self._answered = True
            self._pieces.append(TextPiece(text, self._cursor.position - len(self._blank)))

    def _calls(self, *, at_start: bool) -> Reader[None]:
        cursor, tool_format, tools = self._cursor, self._format, self._expected.tools
        heads = {head: tool for tool in tools for head in tool_format.first_heads(tool, at_start=at_start)}
        separator = tool_format.pattern(tool_format.separator or "")
        later = {separator + head: tool for tool in tools for head in tool_format.heads(tool)}
        leads = {separator + tool_format.pattern(tool_format.lead), *later}
        while True:
            yield from cursor.look(heads)
            if cursor.ends_within(heads):
                return  # a name that looks whole may be the start of another
            yield from self._call(heads[(yield from cursor.expect(*heads))])
            if tool_format.separator is None or not (yield from cursor.look(leads)):
                return
            heads = later

    def _call(self, tool: Tool) -> Reader[None]:
        cursor, tool_format = self._cursor, self._format

        def add(text: str) -> None:
            self._pieces.append(ArgumentsPiece(text, cursor.position))

        self._pieces.append(CallStart(tool, cursor.position))
        if tool.input_grammar:
            add((yield from read_string(tool_format.notation, cursor)))
        else:
            yield from read_arguments(tool_format.notation, cursor, tool.parameters.schema, add)
        self._pieces.append(CallEnd())
        yield from cursor.expect(*tool_format.tails(tool))
