"""Finds a number that a regex, a choice or a grammar has cut short, as `\\d{1,3}` cuts 2500 to 250.

Such a reply is not watched, as its mask refuses the model's own words almost everywhere. So the finished text is
compared with the conversation, and the model is asked only about a number that begins a longer one there.
"""

import asyncio
import re
from collections.abc import Sequence
from contextlib import aclosing
from itertools import islice

from mortise_gateway.backends.workers.choice_calls import ChoiceCalls
from mortise_gateway.backends.workers.transcript import Transcript
from mortise_gateway.generation.overruling.overrule_log import Entry, OverruleLog, refusal_of
from mortise_gateway.generation.overruling.values import OwnValue, is_mentioned, number_in
from mortise_grammar.outline import Outline

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_MOST_NUMBERS = 16
_NUMBER_TOKENS = 16


async def settle_cut_number(transcript: Transcript, origin: str, overrules: OverruleLog, calls: ChoiceCalls) -> None:
    """Raises OverruledError if the reply has a cut number, or lists it if the client accepts overruled values."""
    said = calls.client_prompt.texts
    for written in islice(_NUMBER.finditer(transcript.text), _MOST_NUMBERS):
        if not await asyncio.to_thread(_begins_a_longer_number, written[0], said):
            continue
        wanted = await _finished_freely(transcript, written.start(), written.end(), calls)
        # A telephone number keeps all its digits when a pattern puts dashes between them.
        if _digits(wanted) in _digits(transcript.text):
            continue
        if (number := number_in(wanted)) is not None and await is_mentioned(number, said):
            entry = Entry("pattern", 1.0, Outline.of({}), 0, OwnValue(wanted, number, tail=""))
            if overrules.policy != "accept":
                raise refusal_of(entry, (), origin)
            overrules.entries[None, ()] = entry
            overrules.close(None, None, origin)
            return


def _begins_a_longer_number(written: str, conversation: Sequence[str]) -> bool:
    longer = re.compile(rf"(?<!\d){re.escape(written)}[.,]?\d")
    return any(map(longer.search, conversation))


async def _finished_freely(transcript: Transcript, start: int, end: int, calls: ChoiceCalls) -> str:
    """Returns the number at `start` as the model writes it when no mask holds it from `end` on."""
    tokens = [step.token for step in transcript.steps_before(end)]
    async with aclosing(calls.write_freely(tokens, _NUMBER_TOKENS)) as runs:
        async for run in runs:
            tokens += run
    found = _NUMBER.match(transcript.spell(tokens), start)
    return found[0] if found else ""


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)
