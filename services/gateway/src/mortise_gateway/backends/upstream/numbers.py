"""Decides what becomes of a number that the schema forbids, by the same rules as on a worker.

An upstream is not sent the bounds on numbers, as its mask would cut 2500 to 250 unseen. So the model writes its own
number, and is asked again if that does not fit. If it holds to it, the number is refused or replaced by the nearest.
"""

from collections.abc import Awaitable, Callable, Iterator
from decimal import Decimal

from mortise_gateway.backends.upstream.answers import is_json
from mortise_gateway.core import limits
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.request import Answer, Prompt
from mortise_gateway.core.scanner import LONG_CHARACTERS, locate
from mortise_gateway.generation.attempts import Progress
from mortise_gateway.generation.checks import InvalidOutputError
from mortise_gateway.generation.overruling.overrule_log import Entry, OverruleLog, refusal_of
from mortise_gateway.generation.overruling.rules import broken_keyword, forces_minus, rule_in_words, takes_numbers
from mortise_gateway.generation.overruling.spellings import nearest_numbers
from mortise_gateway.generation.overruling.values import OwnValue, is_mentioned, number_in
from mortise_grammar.constraint import Json
from mortise_grammar.outline import Outline, Path

# In one value. Each replacement has all of the value checked again.
_MOST_REPLACEMENTS = 64


class NumberReferee:
    """Serves one choice, through all its attempts."""

    def __init__(self, overrules: OverruleLog, prompt: Prompt, progress: Progress) -> None:
        self._overrules = overrules
        self._prompt = prompt
        self._progress = progress

    async def checked(self, rule: Answer, call: int | None, text: str, check: Callable[[str], Awaitable[str]]) -> str:
        """Returns what `check` does, once the numbers that the model holds to have been replaced in the text."""
        if not isinstance(rule.node, Json):
            return await check(text)
        text = await self._with_cuts_undone(call, text)
        replacements: dict[Path, Iterator[Decimal]] = {}
        while True:
            try:
                valid = await check(text)
            except InvalidOutputError as fault:
                path = tuple(fault.path)
                span = await _span_of(text, path)
                if path not in replacements and len(replacements) < _MOST_REPLACEMENTS and is_json(text):
                    replacements[path] = iter(await self._settle(rule.node, call, path, text[span]))
                if (number := next(replacements.get(path, iter(())), None)) is None:
                    raise
                text = f"{text[: span.start]}{number:f}{text[span.stop :]}"
            else:
                self._overrules.close(call, text, rule.origin)
                return valid

    async def _with_cuts_undone(self, call: int | None, text: str) -> str:
        """Puts the model's first number back wherever, asked again, it has only cut that number to fit."""
        for (own_call, path), entry in self._overrules.entries.items():
            if own_call == call and entry.own:
                span = await _span_of(text, path)
                if self._overrules.is_cut((call, path), text[span]):
                    text = text[: span.start] + entry.own.text + text[span.stop :]
        return text

    async def _settle(self, node: Json, call: int | None, path: Path, written: str) -> list[Decimal]:
        """Returns the numbers that may replace an invalid value, or none if the model is to be asked again."""
        outline, overrules = Outline.of(node.schema).at(path), self._overrules
        if (number := number_in(written)) is None or not takes_numbers(outline):
            return []
        own, was_asked = OwnValue(written, number, tail=""), (call, path) in overrules.entries
        entry = overrules.entries[call, path] = Entry(broken_keyword(own, outline), 1.0, outline, 0, own)
        is_final = was_asked or self._progress.tally.regenerations + 1 == limits.ATTEMPTS_AT_A_VALUE
        may_refuse = is_final and overrules.policy == "retry"
        is_lost = may_refuse and await is_mentioned(number, self._prompt.texts, signed=forces_minus(outline))
        if is_lost or overrules.policy == "refuse":
            raise refusal_of(entry, path, node.origin, rule_in_words(outline))
        return nearest_numbers(number, outline) if is_final else []


async def _span_of(text: str, path: Path) -> slice:
    return await in_thread_if(len(text) > LONG_CHARACTERS, lambda: locate(text, path))
