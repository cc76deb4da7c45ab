"""Defines a tool format: the data from which a prompt, a grammar and a parser are all made."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from mortise_gateway.core.request import CUSTOM_INPUT, Tool
from mortise_gateway.tool_formats.cursor import BLANK, ID, INDEX
from mortise_gateway.tool_formats.notations import around_string, write_arguments
from mortise_grammar.constraint import JSON, Notation

# Where JSON may have whitespace. A bracket counts only at a layout's edge, as markers have brackets too.
_JSON_GAPS = re.compile(r"(?<=[{:,]) *|(?<=\[)\Z|\A(?=\])|(?=\})")


@dataclass(frozen=True)
class Frame:
    """The markup around a piece of text."""

    opening: str = ""
    closing: str = ""


@dataclass(frozen=True)
class OwnTemplate:
    """A chat template that stands in for a family's published ones."""

    name: str
    # Tells the family's template from that of a fine-tune, which keeps the tokens but may talk in ChatML.
    sign: str
    with_tokens: frozenset[str]
    without_tokens: frozenset[str] = frozenset()

    def replaces(self, source: str, control_tokens: Collection[str]) -> bool:
        fits = self.with_tokens.issubset(control_tokens) and self.without_tokens.isdisjoint(control_tokens)
        return fits and (not source or self.sign in source)


@dataclass(frozen=True)
class ToolFormat:
    """A reply with calls is `opening`, then each `call` with `separator` between them, then `closing`.

    `$space` in `opening` is the space that a SentencePiece tokenizer puts after a control token.
    """

    name: str
    # With $name, then $arguments. It may also have the call's $id, and its $index in the reply.
    call: str
    opening: str = ""
    # None where a reply holds one call.
    separator: str | None = None
    closing: str = ""
    notation: Notation = JSON
    # Other spellings of `call` and of `opening`, which the model may write too.
    other_calls: tuple[str, ...] = ()
    other_openings: tuple[str, ...] = ()
    # The layout is JSON, in which the model may place whitespace as it likes.
    loose: bool = False
    # Opens a call anywhere in free text. Without one, calls can only stand at the start of a reply.
    trigger: str | None = None
    # These do so too, for the other spellings.
    other_triggers: tuple[str, ...] = ()
    # A marker that the model may write before the opening, or leave out.
    preamble: str = ""
    # How a reply begins when the model finds that no tool fits. The gateway then asks it for an answer instead.
    declines: tuple[str, ...] = ()
    # A decline that the model begins with this probability counts, though a call is likelier. It is measured.
    decline_threshold: float | None = None

    # What a model is told when it answers a call's result with the same call, as some are measured to.
    nudge: str = ""

    # These two serve where the chat template cannot. The first is the name of a file in prompts/templates.
    prompt: str = "tools"
    result: str = "<tool_response>\n$result\n</tool_response>"
    # A role for results, where the template writes out whatever role it is given.
    result_role: str = "tool"
    # How the ids of past calls are written, with $name and $index, where the template takes a call's name from its id.
    call_id: str = ""
    own_template: OwnTemplate | None = None
    # A chat template or a tokenizer that holds all of these belongs to this format.
    signs: tuple[str, ...] = ()

    # The rest is found for each model. First, the parts of the layout that are control tokens.
    markers: tuple[str, ...] = ()
    # Tags around results and turns, which a client's text must not have.
    reserved: tuple[str, ...] = ()
    # The whitespace that starts a reply.
    before_answer: str = ""
    before_calls: str = ""
    # Whitespace that the model may write around its calls.
    margin: Frame = Frame()
    # Where a reply is a run of messages, as in harmony: the markup of its answer, and that of text before its calls.
    answer_frame: Frame | None = None
    preface: Frame | None = None

    def for_tokenizer(self, space: str, control_tokens: Collection[str], end_tokens: Collection[str] = ()) -> Self:
        """Returns the format in one model's tokens. An end token is no part of a call, as it ends the reply."""
        calls = [self.call, *self.other_calls]
        for token in end_tokens if self.separator is None else ():
            calls = [call.removesuffix(token) for call in calls]
        fitted = replace(
            self,
            call=calls[0],
            other_calls=tuple(calls[1:]),
            opening=self.opening.replace("$space", space),
            preamble=self.preamble if self.preamble in control_tokens else "",
        )
        markers = _found_in(fitted.layouts, control_tokens)
        notation = replace(self.notation, markers=_found_in(self._tags, markers))
        trigger = self.trigger and _up_to_marker(self.trigger, markers)
        declines = tuple(dict.fromkeys([*fitted._empty_lists, *self.declines]))
        return replace(fitted, markers=markers, notation=notation, trigger=trigger, declines=declines)

    def for_template(self, before_answer: str, *, writes_calls: bool) -> Self:
        """Returns the format with the whitespace that starts a reply, which calls have too if they are plain text."""
        plain = not (writes_calls or self.preamble or (self.opening + self.lead).startswith(self.markers))
        return replace(self, before_answer=before_answer, before_calls=before_answer if plain else "")

    @property
    def layouts(self) -> list[str]:
        """Returns every text that the format has the model write."""
        frames = [text for each in (self.answer_frame, self.preface) if each for text in (each.opening, each.closing)]
        around = [self.opening, *self.other_openings, self.separator or "", self.closing]
        return [self.call, *self.other_calls, *around, *frames, self.preamble, *self._tags]

    @property
    def triggers(self) -> tuple[str, ...]:
        return (self.trigger, *self.other_triggers) if self.trigger else ()

    @property
    def headers(self) -> tuple[str, ...]:
        """Returns the openings of the messages that hold text."""
        return tuple(frame.opening for frame in (self.answer_frame, self.preface) if frame)

    @property
    def lead(self) -> str:
        """Returns the text that a call starts with, whatever its tool."""
        return self.call.partition("$name")[0]

    @property
    def example(self) -> str:
        return self.write([("function_name", {"argument_name": "value"})])

    # What the grammar and the parser share are patterns: texts with the cursor's wildcards in them.

    def heads(self, tool: Tool) -> list[str]:
        """Returns the patterns of a call up to where the model starts on the arguments."""
        key = around_string(self.notation, CUSTOM_INPUT)[0] if tool.input_grammar else ""
        return [head.replace("$name", tool.name) + key for head in self._heads]

    def tails(self, tool: Tool) -> list[str]:
        end = around_string(self.notation, CUSTOM_INPUT)[1] if tool.input_grammar else ""
        return [end + tail for tail in self._tails]

    def first_heads(self, tool: Tool, *, at_start: bool) -> list[str]:
        """Returns the patterns of the opening and a head. Only `at_start` of a reply is whitespace a part of them."""
        blanks = dict.fromkeys([self.before_calls, self.margin.opening or self.before_calls]) if at_start else [""]
        return [blank + opening + head for blank in blanks for opening in self._openings for head in self.heads(tool)]

    def beginnings(self, tools: Iterable[Tool]) -> list[str]:
        """Returns the pattern of every text that, at the start of a reply, shows that calls follow."""
        calls = [head for tool in tools for head in self.first_heads(tool, at_start=True)]
        return [*calls, self.preamble] if self.preamble else calls

    def pattern(self, layout: str) -> str:
        layout = layout.replace("$id", ID).replace("$index", INDEX)
        return _JSON_GAPS.sub(BLANK, layout).replace(BLANK * 2, BLANK) if self.loose else layout

    def write(self, calls: Iterable[tuple[str, object]]) -> str:
        """Writes past calls, each a name and its arguments, as the model would have written them."""
        texts = []
        for index, (name, arguments) in enumerate(calls):
            layout = self.call.replace("$id", f"call{index:05}").replace("$index", str(index))
            head, _, tail = layout.partition("$arguments")
            texts.append(head.replace("$name", name) + write_arguments(self.notation, arguments) + tail)
        return self.opening + (self.separator or "").join(texts) + self.closing

    def is_written_in(self, text: str, name: str, arguments: object) -> bool:
        """Tells whether the text has this call in this format. Spaces may differ, and so may the call's tail."""
        head = self.opening + self.call.partition("$arguments")[0].replace("$index", "0").replace("$name", name)
        return (head + write_arguments(self.notation, arguments)).replace(" ", "") in text.replace(" ", "")

    @property
    def _empty_lists(self) -> list[str]:
        """Returns the ways to write a list of no calls. A model that could not would have to invent a call."""
        is_list = self.trigger and self.opening.endswith("[") and self.closing.startswith("]")
        return [f"{opening}]" for opening in (self.opening, *self.other_openings) if is_list]

    @property
    def _tags(self) -> list[str]:
        notation = self.notation
        keys = [notation.before_key, notation.after_key, *notation.after_other_keys]
        return [*keys, notation.after_value, notation.separator, notation.quote]

    @cached_property
    def _openings(self) -> list[str]:
        return [self.pattern(opening) for opening in (self.opening, *self.other_openings)]

    @cached_property
    def _heads(self) -> list[str]:
        calls = (self.call, *self.other_calls)
        return list(dict.fromkeys(self.pattern(call.partition("$arguments")[0]) for call in calls))

    @cached_property
    def _tails(self) -> list[str]:
        calls = (self.call, *self.other_calls)
        return list(dict.fromkeys(self.pattern(call.partition("$arguments")[2]) for call in calls))


def _up_to_marker(trigger: str, markers: Collection[str]) -> str:
    """Cuts a trigger after its first control token. Free text has none, so that one already opens a call."""
    ends = [trigger.index(marker) + len(marker) for marker in markers if marker in trigger]
    return trigger[: min(ends, default=None)]


def _found_in(texts: Iterable[str], tokens: Iterable[str]) -> tuple[str, ...]:
    joined = "\0".join(texts)
    return tuple(token for token in tokens if token in joined and not token.isspace())
