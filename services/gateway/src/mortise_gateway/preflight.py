"""Compiles a constraint without running the model, and judges sample replies against it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from mortise_common.errors import InvalidRequestError
from mortise_gateway import limits
from mortise_gateway.dialects.constraints import ConstraintFields
from mortise_gateway.dialects.tools import LegacyToolFields
from mortise_gateway.events import Tier
from mortise_gateway.generation.plan import Planner
from mortise_gateway.grammars import Grammars
from mortise_gateway.prompts.thoughts import Thinking
from mortise_gateway.request import Answer, Conversation, Request
from mortise_gateway.routing.pool import Pool
from mortise_gateway.tool_formats.cursor import MalformedError
from mortise_gateway.tool_formats.parser import ArgumentsPiece, CallEnd, CallStart, Expectation, ReplyParser, TextPiece
from mortise_gateway.validators import Validators

_CHAT = Conversation(())


class PreflightRequest(ConstraintFields, LegacyToolFields):
    samples: list[str] = Field(default=[], max_length=limits.SAMPLES)
    """Whole replies. Calls are written in the model's tool format."""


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


async def preflight(body: PreflightRequest, pool: Pool, grammars: Grammars) -> Preflight:
    request = Request(
        body.model, (_CHAT,), body.tooling(), body.answer(), options=body.options(), spacing=body.spacing()
    )
    if not request.answer and not request.tooling.callable:
        raise InvalidRequestError("There is nothing to compile: send tools, response_format or another constraint.")
    planner = Planner(await pool.model(), pool.deployment.spec.options, grammars, request)
    constraint, expectation = planner.constraint(request, _CHAT), planner.expectation(request, _CHAT, Thinking.NEVER)
    assert constraint
    written = [_as_written(sample, expectation) for sample in body.samples]
    artifact = await grammars.preflight(constraint, planner.model, written)
    compiled = artifact.compiled

    tool_names = {tool.parameters.origin: tool.name for tool in request.tooling.callable}
    checked: list[CheckedKeyword] = []
    for each in compiled.checked:
        checked.append({"path": each.path, "keyword": each.keyword})
        if each.origin in tool_names:
            checked[-1]["tool"] = tool_names[each.origin]
    verdicts: list[Verdict] = []
    for text, allowed in zip(written, compiled.samples_allowed, strict=True):
        fault = await _fault_in(text, request, expectation, artifact.validators)
        reason = fault or (None if allowed else "it is valid, but the mask never writes it in this form")
        verdicts.append({"allowed": allowed, "valid": fault is None, "reason": reason})
    return {
        "key": compiled.key,
        "cache": "hit" if compiled.cache_hit else "miss",
        "tier": "fsm" if compiled.indexed else "cfg",
        "checked": checked,
        "samples": verdicts,
    }


def _as_written(sample: str, expectation: Expectation) -> str:
    """With what the model puts before an answer, which the client never sees."""
    is_call = expectation.tools and sample.startswith(tuple(expectation.form.beginnings(expectation.tools)))
    return sample if is_call else expectation.before_answer + sample


async def _fault_in(text: str, request: Request, expectation: Expectation, validators: Validators) -> str | None:
    try:
        values = list(_values_in(text, request, expectation))
    except MalformedError as error:
        return f"a call is malformed: {error}"
    for rule, value in values:
        if violation := await validators.check(rule, value):
            return f"{rule.origin}: it breaks {violation.schema_path}: {violation.message}"
    return None


def _values_in(text: str, request: Request, expectation: Expectation) -> Iterator[tuple[Answer, str]]:
    """Each call's arguments, or else the answer."""
    parser = ReplyParser(expectation)
    pieces = [*parser.feed(text), *parser.end(cut=False)]
    starts = [place for place, piece in enumerate(pieces) if isinstance(piece, CallStart)]
    if len(starts) != sum(isinstance(piece, CallEnd) for piece in pieces) or (request.tooling.required and not starts):
        raise MalformedError("the text ends without a whole call")
    for start, end in zip(starts, [*starts[1:], len(pieces)], strict=False):
        call = pieces[start]
        assert isinstance(call, CallStart)
        yield call.tool.arguments, _joined(pieces[start:end], ArgumentsPiece)
    if request.answer and not starts:
        yield request.answer, _joined(pieces, TextPiece)


def _joined(pieces: Sequence[object], kind: type[TextPiece | ArgumentsPiece]) -> str:
    return "".join(piece.text for piece in pieces if isinstance(piece, kind))
