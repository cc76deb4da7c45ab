"""Rewrites the end of an attempt, as far as the grammar allows it and the client has not seen it."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from os.path import commonprefix
from typing import Any

from mortise_gateway.backends.workers.overruling.watch import DisputeError
from mortise_gateway.backends.workers.transcript import Resumption, Step, Transcript
from mortise_gateway.tool_formats.notations import to_json
from mortise_grammar.matchers import GrammarError, create_matcher
from mortise_grammar.notation import split_at
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.grammar_pb2 import GrammarText


@dataclass(frozen=True)
class Splicer:
    dispute: DisputeError
    transcript: Transcript
    vocabulary: Vocabulary
    grammar: GrammarText
    # The offset in the reply's text up to which the client has it.
    sent: int
    # The most tokens that the reply may have.
    budget: int

    def rewind(self, offset: int) -> list[Step] | None:
        """Returns the steps before an offset in the value's text, unless the client has seen more."""
        kept = self.transcript.steps_before(self.dispute.watch.start + offset)
        return kept if self.transcript.length_of(len(kept)) >= self.sent else None

    async def put(self, values: Iterable[Any], tail: str | None) -> Resumption | None:
        """Writes the first of the values that the grammar takes, and ends it, or the model could add to its digits."""
        slot, scanner = self.dispute.slot, self.dispute.watch.scanner
        tails = dict.fromkeys([*filter(None, [tail]), slot.closer, ","] if slot.within else [""])
        # The space before a value is the grammar's to choose.
        blank = scanner.text[slot.lead : slot.start]
        leads = [scanner.text[: slot.lead] + space for space in dict.fromkeys([blank or " ", ""])]
        if slot.raw or slot.within in (None, "python", "tags"):
            leads.reverse()
        spelled = dict.fromkeys(text for value in values if (text := self._spelled(value)) is not None)
        spliced = await self.write(lead + text + end for text in spelled for end in tails for lead in leads)
        if spliced and not slot.within:
            return spliced._replace(spliced=[*spliced.spliced, self.vocabulary.end_tokens[0]])
        return spliced

    async def begin(self, string: str) -> Resumption | None:
        """Writes the start of a string, for the model to finish."""
        slot = self.dispute.slot
        before = self.dispute.watch.scanner.text[: slot.start]
        return await self.write([before + (string if slot.raw else to_json(string)[:-1])])

    async def write(self, texts: Iterable[str]) -> Resumption | None:
        """Puts the first of these that the grammar takes in place of the value's text so far."""
        return await asyncio.to_thread(lambda: next(filter(None, map(self._resumption, texts)), None))

    def _spelled(self, value: Any) -> str | None:
        if self.dispute.slot.raw:
            return value if isinstance(value, str) else None
        if isinstance(value, Decimal):
            return f"{value:f}"
        is_word = value is None or isinstance(value, bool)
        return repr(value) if is_word and self.dispute.watch.node.notation.words == "python" else to_json(value)

    def _encode(self, text: str) -> list[int]:
        markers, controls = self.dispute.watch.node.notation.markers, self.vocabulary.control_tokens
        runs = (
            [controls[part]] if part in markers else self.vocabulary.encode(part) for part in split_at(markers, text)
        )
        return [token for run in runs for token in run]

    def _resumption(self, text: str) -> Resumption | None:
        watch = self.dispute.watch
        # The last character that both have is written anew, as it may belong in one token with the next.
        shared = len(commonprefix([watch.scanner.text, text]))  # noqa: RUF071 - these are not paths
        if (kept := self.rewind(max(shared - 1, 0))) is None and (kept := self.rewind(shared)) is None:
            return None
        whole = self.transcript.text[: watch.start] + text
        try:
            tokens = self._encode(whole[self.transcript.length_of(len(kept)) :])
            create_matcher(self.vocabulary, self.grammar).advance([*(step.token for step in kept), *tokens])
        except (GrammarError, UnicodeEncodeError):
            return None
        return Resumption(kept, tokens) if len(kept) + len(tokens) < self.budget else None
