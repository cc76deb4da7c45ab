"""The grammar of a reply that may hold calls."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import groupby

from mortise_gateway.request import Tool, Tooling
from mortise_gateway.tool_formats.format import ToolFormat
from mortise_grammar.constraint import FreeText, Marker, Node, Regex, Repeat, Text, either, sequence


def reply_grammar(form: ToolFormat, tooling: Tooling, answer: Node | None) -> Node:
    """Calls, or else the answer. Without an `answer`, that is free text."""
    calls = _calls(form, tooling)
    start = form.opening + form.lead
    if tooling.required:
        return sequence(*_literal(form, start), calls)

    triggered = form.trigger if answer is None else None
    ways = [sequence(*_literal(form, start.removeprefix(triggered or "")), calls)]
    if form.decline:
        ways.append(sequence(*_literal(form, form.decline.removeprefix(triggered or ""))))
    if triggered:
        return FreeText(triggered, then=either(*ways))
    if form.preamble:
        ways.append(sequence(*_literal(form, form.preamble + start), calls))
    return either(*ways, answer or Regex(_not_starting_with(form.beginnings(tooling.callable)), "tools"))


def _calls(form: ToolFormat, tooling: Tooling) -> Node:
    """From the first call's name to the end of the reply."""
    closing = _literal(form, form.closing)
    if form.separator is None or not tooling.parallel:
        return sequence(_any_call(form, tooling.callable), *closing)

    # Input under a client's grammar has no end that a parser could find, so no call may follow it.
    final = [tool for tool in tooling.callable if tool.input_grammar]
    others = [tool for tool in tooling.callable if not tool.input_grammar]
    separator = _literal(form, form.separator + form.lead)
    ways = [_any_call(form, final)] if final else []
    if others:
        call = _any_call(form, others)
        # Each call has one reading, where `Repeat(call, separator), call` would have the matcher follow two.
        several = sequence(call, Repeat(sequence(*separator, call)))
        ways.append(sequence(several, either(Text(""), sequence(*separator, *ways))) if final else several)
    return sequence(either(*ways), *closing)


def _any_call(form: ToolFormat, tools: Iterable[Tool]) -> Node:
    return either(*(_call(form, tool) for tool in tools))


def _call(form: ToolFormat, tool: Tool) -> Node:
    arguments = tool.input_grammar or replace(tool.parameters, notation=form.notation.name)
    after_name = form.head(tool).removeprefix(tool.name)
    return sequence(Text(tool.name), *_literal(form, after_name), arguments, *_literal(form, form.tail(tool)))


def _literal(form: ToolFormat, text: str) -> list[Node]:
    parts = re.split(f"({'|'.join(map(re.escape, form.markers))})", text) if form.markers else [text]
    return [Marker(part) if part in form.markers else Text(part) for part in parts if part]


def _not_starting_with(prefixes: Collection[str]) -> str:
    """A pattern that follows the prefixes as a trie, and accepts wherever the text ends early or leaves it."""
    branches = {first: [text[1:] for text in group] for first, group in groupby(sorted(prefixes), lambda text: text[0])}
    ways = [rf"[^{''.join(map(re.escape, branches))}][\s\S]*"]
    ways += [re.escape(first) + _not_starting_with(rests) for first, rests in branches.items() if all(rests)]
    return f"(?:{'|'.join(ways)})?"
