"""Learns a model's tool format, and gives it the name and the extras of a named one that has the same layout."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mortise_gateway.prompts.learning.arguments import TWO_STRINGS, UnknownLayoutError
from mortise_gateway.prompts.learning.layout import learn_layout
from mortise_gateway.prompts.learning.round_trip import require_round_trip
from mortise_gateway.prompts.learning.samples import ANSWER, CALL_ID, FIRST, TAG, CallStyle, Samples, turn_with
from mortise_gateway.tool_formats.format import Frame, ToolFormat
from mortise_gateway.tool_formats.formats import KIMI_CALL_ID


class Learned(NamedTuple):
    tool_format: ToolFormat
    style: CallStyle


def learn_format(
    samples: Samples, frame: Frame | None, named: Iterable[ToolFormat], controls: Collection[str]
) -> Learned | None:
    """Returns None if the template renders no calls, and raises UnknownLayoutError if they cannot be described."""
    faults = []
    for textual in (False, True):
        style = CallStyle(textual)
        rendered = samples.render(turn_with([(FIRST, TWO_STRINGS)], style))
        if "probe_x" not in rendered:
            continue
        if CALL_ID in rendered and FIRST not in rendered:
            style = CallStyle(textual, KIMI_CALL_ID)
        try:
            layout = learn_layout(samples, style, frame).for_tokenizer("", controls)
            chosen = _trusted(samples, style, layout, named, controls)
        except UnknownLayoutError as fault:
            faults.append(fault)
        else:
            return Learned(replace(chosen, reserved=_tags_of_a_round(samples, style)), style)
    if faults:
        raise faults[0]
    return None


def _trusted(
    samples: Samples, style: CallStyle, layout: ToolFormat, named: Iterable[ToolFormat], controls: Collection[str]
) -> ToolFormat:
    for each in named:
        if _is_spelling_of(layout, each) and (each.separator is not None or layout.separator is None):
            margin = replace(layout.margin, opening="") if each.lead[:1].isspace() else layout.margin
            merged = replace(each, notation=layout.notation, margin=margin).for_tokenizer("", controls)
            with suppress(UnknownLayoutError):
                require_round_trip(samples, style, merged)
                return merged
    require_round_trip(samples, style, layout)
    return layout


def _is_spelling_of(layout: ToolFormat, named: ToolFormat) -> bool:
    spellings = [(named.opening + call + named.closing).strip() for call in (named.call, *named.other_calls)]
    learned = layout.opening + layout.call + layout.closing
    # A threshold that was measured on one model says nothing of another with the same layout.
    return learned in spellings and layout.notation.kind == named.notation.kind and not named.decline_threshold


def _tags_of_a_round(samples: Samples, style: CallStyle) -> tuple[str, ...]:
    turn = turn_with([(FIRST, {})], style)
    result = {"role": "tool", "name": FIRST, "tool_call_id": turn["tool_calls"][0]["id"], "content": ANSWER}
    return tuple(TAG.findall(samples.render(turn, result, prompt=True)))
