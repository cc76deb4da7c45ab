"""Tests a learned format: hard calls, as the template renders them, must parse back to themselves.

The parser follows the patterns that the grammar is built from, and the notation allows the spellings that the template
was seen to use, so what parses is allowed. The tests hold the grammar to that on published templates.
"""

import json
from collections.abc import Sequence

from mortise_gateway.core.request import Tool
from mortise_gateway.prompts.learning.arguments import UnknownLayoutError
from mortise_gateway.prompts.learning.samples import FIRST, SECOND, Call, CallStyle, Samples
from mortise_gateway.tool_formats.cursor import MalformedError
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_gateway.tool_formats.parser import Expectation
from mortise_gateway.tool_formats.whole import WholeReply
from mortise_grammar.constraint import Json

_HARD = 'She said "it\'s in C:\\new",\n  <b>{a: [1]}</b> & (so) on'
_MILD = "<b>{a: [1]}</b>, & (so) on"
_TYPES = {"code": "string", "count": "integer", "flag": "boolean", "items": "array", "none": "null", "text": "string"}
_PROPERTIES = {key: {"type": kind} for key, kind in _TYPES.items()}
TOOLS = (
    Tool(FIRST, "", Json({"type": "object", "properties": _PROPERTIES}, "first")),
    Tool(SECOND, "", Json({"type": "object", "properties": {}}, "second")),
)


def hard_replies(samples: Samples, style: CallStyle, tool_format: ToolFormat) -> list[tuple[str, list[Call]]]:
    """Returns replies that the template has rendered, each with its calls."""
    hard = _call_with(_HARD)
    if tool_format.notation.kind == "python" and _HARD in samples.calls([hard], style):
        # It puts a string between quotes with no escapes. No parser could read that back, and the grammar has escapes.
        hard = _call_with(_MILD)
    empty: Call = SECOND, {}
    replies = [[hard], [empty]]
    if tool_format.separator is not None and SECOND in samples.calls([empty, hard], style):
        replies.append([hard, empty, hard])
    return [(samples.calls(calls, style), calls) for calls in replies]


def require_round_trip(samples: Samples, style: CallStyle, tool_format: ToolFormat) -> None:
    for text, calls in hard_replies(samples, style, tool_format):
        try:
            reply = WholeReply(text, Expectation(tool_format, TOOLS))
            parsed = [(tool.name, json.loads(arguments)) for tool, arguments in reply.calls()]
        except (MalformedError, ValueError) as error:
            raise UnknownLayoutError(f"a call that it renders cannot be read back: {error}") from None
        if reply.content or _canonical(parsed) != _canonical(calls) or not text.rstrip().endswith(tool_format.closing):
            raise UnknownLayoutError(f"a call that it renders is not read back as it was: {text[:300]!r}")


def _call_with(text: str) -> Call:
    items = [1.5, text, [], {"deep": {"none": None}, "flag": False}]
    return FIRST, {"code": "007", "count": -3, "flag": True, "items": items, "none": None, "text": text}


def _canonical(calls: Sequence[Call]) -> str:
    return json.dumps(calls, sort_keys=True)
