"""The one event stream. Every dialect encodes it; a buffered reply is the same events, collected."""

import secrets
import string
from dataclasses import dataclass
from typing import Literal, TypeAlias

from typing_extensions import TypedDict

FinishReason = Literal["stop", "length", "tool_calls"]
Tier = Literal["cfg", "fsm", "upstream", "validated"]
# Our own token mask; or an upstream's enforcement, its tool calling, its JSON mode, or only a prompt.
Means = Literal["mask", "enforcement", "tool_calling", "json_mode", "prompt"]
# The keywords of a schema that can overrule a model.
Keyword = Literal[
    "type", "enum", "const", "required", "not", "format", "pattern", "minLength", "maxLength", "minItems", "maxItems",
    "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf",
]  # fmt: skip
# Stretches of a text, each as a start and an end in code points. They are in order, and none touches the next.
Spans = tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    data: bytes
    logprob: float
    alternatives: tuple["Token", ...] = ()

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Started:
    """A backend has taken the choice. Until the first of these, a failure can still be an HTTP status."""

    choice: int
    # The prompt's tokens, where the request asks for them.
    echo: tuple[Token, ...] = ()
    # As far as they are known by now. An upstream tells them only at the end.
    prompt_tokens: int = 0
    cached_tokens: int = 0
    fingerprint: str = ""


@dataclass(frozen=True, slots=True)
class Reasoning:
    choice: int
    text: str


@dataclass(frozen=True, slots=True)
class Content:
    """More of the reply's text. `forced`, here and in a call, is what the grammar forced of it, if that is known."""

    choice: int
    text: str
    tokens: tuple[Token, ...] = ()
    forced: Spans | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """A whole, valid call. Only under `stream_arguments` is one not `whole`, with `MoreArguments` to follow."""

    choice: int
    id: str
    name: str
    custom: bool
    arguments: str
    whole: bool = True
    tokens: tuple[Token, ...] = ()
    forced: Spans | None = None


@dataclass(frozen=True, slots=True)
class MoreArguments:
    choice: int
    text: str
    whole: bool
    tokens: tuple[Token, ...] = ()
    forced: Spans | None = None


class Overruled(TypedDict):
    """A value that is not the one the model wanted, because the schema did not allow that."""

    choice: int
    # The call's index, or null for the content.
    tool_call: int | None
    path: str
    keyword: Keyword
    probability: float
    wanted: str | None


@dataclass(slots=True)
class Tally:
    """What one choice cost, and how its constraint was held."""

    prompt_tokens: int = 0
    # Prompt tokens that this choice does not share with others: those of each request to an upstream, and on
    # workers those of a prompt that was rewritten.
    resent_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    forced_tokens: int = 0
    tier: Tier | None = None
    means: Means | None = None
    cache_hit: bool | None = None
    closed_early: bool = False
    # The context leaves fewer tokens than the request allows.
    short_of_context: bool = False
    regenerations: int = 0
    # What the request asked for and did not get, such as a field that an upstream cannot be sent.
    ignored: tuple[str, ...] = ()
    # None where the model's own probabilities are not known.
    overruled: list[Overruled] | None = None
    # The model said that no tool fits, and was asked again without them.
    tools_declined: bool = False
    # Names the version of the model that began the choice, where that is known.
    fingerprint: str = ""


@dataclass(frozen=True, slots=True)
class Finished:
    choice: int
    reason: FinishReason
    tally: Tally
    # The stop string that ended the text, if one did.
    stop: str | None = None


Event: TypeAlias = Started | Reasoning | Content | Call | MoreArguments | Finished
Batch = list[Event]


def joined_spans(first: Spans | None, length: int, second: Spans | None) -> Spans | None:
    """Returns the spans of two texts put together, of which the first has this length."""
    if not second:
        return second if first is None else first
    before, after = first or (), tuple((start + length, end + length) for start, end in second)
    if before and before[-1][1] == after[0][0]:
        return (*before[:-1], (before[-1][0], after[0][1]), *after[1:])
    return before + after


def new_call_id() -> str:
    """Makes an id of nine letters or digits, which every model family and provider takes back."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
