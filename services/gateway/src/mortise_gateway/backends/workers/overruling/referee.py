"""Decides what becomes of a value that the mask took from the model.

The model first finishes the value with no mask. If the schema takes that in another spelling, it is written so. A
number or a date that does not fit is asked for once more, with its rule. Anything else is left to the mask, and listed.
"""

from contextlib import aclosing

from mortise_gateway.backends.workers.choice_calls import ChoiceCalls
from mortise_gateway.backends.workers.overruling.splices import Splicer
from mortise_gateway.backends.workers.overruling.watch import DisputeError, Objection
from mortise_gateway.backends.workers.transcript import Resumption
from mortise_gateway.core import limits
from mortise_gateway.core.scanner import Scanner
from mortise_gateway.generation.overruling.overrule_log import Entry, OverruleLog, refusal_of
from mortise_gateway.generation.overruling.rules import (
    DATE_FORMATS,
    broken_keyword,
    forces_minus,
    rule_in_words,
    takes_numbers,
)
from mortise_gateway.generation.overruling.spellings import (
    date_readings,
    nearest_numbers,
    options_like,
    respellings,
)
from mortise_gateway.generation.overruling.values import OwnValue, is_mentioned, read_own

_VALUE_TOKENS = 32
# A model that writes one null tends to write several before the next value.
_NULL_TOKENS = 96


class Referee:
    def __init__(self, overrules: OverruleLog, calls: ChoiceCalls) -> None:
        self._overrules = overrules
        self._calls = calls
        self._reminders = 0

    async def settle(self, splicer: Splicer) -> Resumption:
        """Says how the reply goes on, or raises OverruledError."""
        overrules, dispute, address = self._overrules, splicer.dispute, splicer.dispute.address
        if (objection := dispute.objection) is None:
            return await self._correct(splicer, overrules.entries[address])

        overrules.hearings[address] += 1
        if dispute.watch.is_before_first_key:
            # A model that writes a lone brace means to break the line. Where it may not, it would write no key.
            return await splicer.write([dispute.watch.scanner.text + '"']) or self._let_stand(splicer)
        outline = dispute.watch.outline.at(dispute.slot.path)
        own, left_out = await self._question(splicer, objection)
        earlier = overrules.entries.get(address)
        if left_out:
            return left_out
        if respelled := await splicer.put(respellings(own, outline), own.tail):
            return respelled

        entry = Entry(broken_keyword(own, outline), objection.refusal.probability, outline, objection.position, own)
        if own.quoted and entry.keyword == "type" and (not outline.types or "string" in outline.types):
            # Nothing limits this string, so the mask refused a line break or an escape, and no value.
            return self._let_stand(splicer)
        is_date = outline.get("format") in DATE_FORMATS
        wants_digits = is_date or takes_numbers(outline)
        if not (own.has_digits and wants_digits):
            overrules.entries.setdefault(address, entry).closed = not wants_digits
            return self._let_stand(splicer)

        entry.asked_again = bool(earlier and earlier.asked_again)
        overrules.entries[address] = entry
        return await self._correct(splicer, entry)

    async def _correct(self, splicer: Splicer, entry: Entry) -> Resumption:
        """Handles a number or a date that does not fit: the model is asked again once, and then overruled."""
        if self._overrules.policy == "refuse":
            dispute = splicer.dispute
            raise refusal_of(entry, dispute.slot.path, dispute.watch.node.origin, rule_in_words(entry.outline))
        return await self._ask_again(splicer, entry) or await self._insist(splicer, entry)

    async def _question(self, splicer: Splicer, objection: Objection) -> tuple[OwnValue, Resumption | None]:
        """Returns the model's own value, and the reply without the key if that is optional and the value is nothing."""
        watch, slot = splicer.dispute.watch, splicer.dispute.slot
        tokens = [*(step.token for step in splicer.transcript.steps[: objection.position]), objection.refusal.token]
        may_leave = watch.is_optional(slot) and splicer.rewind(slot.member_start) is not None
        text, tried = "", set[str]()
        async with aclosing(self._calls.write_freely(tokens, _NULL_TOKENS if may_leave else _VALUE_TOKENS)) as runs:
            async for run in runs:
                tokens += run
                text = splicer.transcript.spell(tokens)[watch.start :]
                own = read_own(text, slot)
                if may_leave and own.is_nothing and not options_like(own, watch.outline.at(slot.path)):
                    ways = [way for way in _without_member(splicer.dispute, text) if way not in tried]
                    tried.update(ways)
                    if ways and (left_out := await splicer.write(ways)):
                        return own, left_out
                elif own.tail is not None or len(tokens) - objection.position > _VALUE_TOKENS:
                    return own, None
        # The model has ended its reply, which ends a value too.
        ended = bool(tokens) and tokens[-1] in splicer.vocabulary.end_tokens
        return read_own(text + "\n" if ended else text, slot), None

    async def _ask_again(self, splicer: Splicer, entry: Entry) -> Resumption | None:
        """Adds the value's rule to the prompt, and rewinds to before the value. Returns None if it cannot."""
        watch, slot = splicer.dispute.watch, splicer.dispute.slot
        optional = watch.is_optional(slot)
        kept = splicer.rewind(slot.member_start if optional else slot.lead)
        if entry.asked_again or kept is None or self._reminders == limits.REMINDERS:
            return None
        name = next((f'"{step}"' for step in reversed(slot.path) if isinstance(step, str)), "the answer")
        note = f"Note: {name} must be {rule_in_words(entry.outline)}, and {entry.wanted} is not. "
        note += "If it is in another unit or form, convert it."
        if optional:
            note += " Otherwise leave it out."
        elif "null" in entry.outline.types:
            note += " Otherwise write null."
        calls, written = self._calls, len(splicer.transcript.steps)
        if not (reminding := await calls.planner.with_note(calls.plan, note, calls.thought_tokens + written)):
            return None
        calls.switch_to(reminding)
        self._reminders += 1
        entry.asked_again = True
        return Resumption(kept)

    async def _insist(self, splicer: Splicer, entry: Entry) -> Resumption:
        """Refuses or replaces a value that the model holds to. Left to the mask, its digits would become another."""
        assert entry.own
        dispute, own, outline = splicer.dispute, entry.own, entry.outline
        number, readings = own.number if takes_numbers(outline) else None, date_readings(own, outline)
        said = self._calls.client_prompt.texts
        if number is not None:
            is_lost = await is_mentioned(number, said, signed=forces_minus(outline))
        else:
            is_begun = any(map(str.isdigit, dispute.watch.scanner.text_of(dispute.slot)))
            is_lost = is_begun and not readings and any(own.text in text for text in said)
        if is_lost and self._overrules.policy != "accept":
            raise refusal_of(entry, dispute.slot.path, dispute.watch.node.origin, rule_in_words(outline))
        entry.closed = True
        spliced = await splicer.put(readings if number is None else nearest_numbers(number, outline), own.tail)
        if readings and not spliced:
            spliced = await splicer.begin(readings[0])
        return spliced or self._let_stand(splicer)

    def _let_stand(self, splicer: Splicer) -> Resumption:
        """Resumes under the mask, and notes the refusal so that it is not heard twice."""
        steps = splicer.transcript.steps
        if objection := splicer.dispute.objection:
            self._overrules.passed = objection.position, objection.refusal.token
        return Resumption(steps[:-1])


def _without_member(dispute: DisputeError, free_text: str) -> list[str]:
    """Returns the ways to leave the member out: on to each later key that the model gave a value, or to the end.

    The model's next key must be written for it. With the member merely taken away, it would write the same again.
    """
    slot, held = dispute.slot, dispute.watch.scanner
    scanner = Scanner(held.notation, held.raw_keys)
    scanner.feed(free_text[: slot.lead])
    if not (container := scanner.container):
        return []
    scanner.feed(free_text[slot.lead :])
    ways = [
        free_text[: slot.key_start] + free_text[later.key_start : later.lead]
        for later in container.members
        if later.lead > slot.lead and read_own(free_text, later).is_something
    ]
    if container.slot.end is not None:
        ways.append(free_text[: slot.member_start] + free_text[container.filled : container.slot.end])
        ways.append(free_text[: slot.member_start] + container.closer)
    return ways
