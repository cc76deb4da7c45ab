"""What a backend says of a constraint without running the model, and the one judge of sample replies."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.events import Tier
from mortise_gateway.core.request import Request, Tool
from mortise_gateway.core.scanner import LONG_CHARACTERS
from mortise_gateway.generation.checks import Checks, InvalidOutputError, missing_call
from mortise_gateway.tool_formats.cursor import MalformedError


class CheckedKeyword(TypedDict):
    path: str
    keyword: str
    tool: NotRequired[str]


class Verdict(TypedDict):
    """`allowed` is the token mask's verdict on the whole text, and `valid` the validator's."""

    allowed: bool
    valid: bool
    reason: str | None


class Preflight(TypedDict):
    """`checked` lists what the validator holds, and the mask does not."""

    key: str
    cache: Literal["hit", "miss"]
    tier: Tier
    checked: list[CheckedKeyword]
    samples: list[Verdict]


class ParsedSample(NamedTuple):
    """A sample's calls, or else the ways to read it as an answer."""

    calls: Sequence[tuple[Tool, str]]
    readings: Sequence[str]


async def judge_sample(
    sample: str, parse: Callable[[str], ParsedSample], request: Request, checks: Checks, allowed: bool | None
) -> Verdict:
    """Checks a sample as a reply is checked. `allowed` is None where there is no mask: then whatever is valid is."""
    try:
        calls, readings = await in_thread_if(len(sample) > LONG_CHARACTERS, lambda: parse(sample))
        for tool, written in calls:
            await checks.arguments(tool, written)
        if not calls and request.tooling.required:
            raise missing_call()
        if not calls and request.answer:
            await checks.answer(request.answer, *readings)
    except MalformedError as error:
        return Verdict(allowed=bool(allowed), valid=False, reason=f"a call is malformed: {error}")
    except InvalidOutputError as error:
        return Verdict(allowed=bool(allowed), valid=False, reason=f"{error.param}: {error.cause}")
    if allowed is False:
        return Verdict(allowed=False, valid=True, reason="it is valid, but the mask never writes it in this form")
    return Verdict(allowed=True, valid=True, reason=None)
