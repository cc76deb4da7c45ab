"""Follows one reply through its grammar. The tier decides the cost of a step, and nothing else."""

from collections.abc import Iterable, Sequence
from typing import Literal

from llguidance import LLExecutor

from mortise_grammar.cfg import CfgCursor, GrammarError
from mortise_grammar.closing import Closer
from mortise_grammar.index import FsmCursor, FsmIndex
from mortise_grammar.refusals import may_cut_a_value
from mortise_grammar.spellings import Mask, Spellings
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.grammar_pb2 import GrammarText

__all__ = ["Cursor", "GrammarError", "Matcher", "create_matcher"]

Cursor = CfgCursor | FsmCursor


class Matcher:
    def __init__(self, cursor: Cursor, closer: Closer | None, spellings: Spellings) -> None:
        self.tier: Literal["cfg", "fsm"] = "fsm" if isinstance(cursor, FsmCursor) else "cfg"
        self._cursor = cursor
        self._closer = closer
        self._count = 0
        self.spellings = spellings
        self._latest: list[int] = []

    @property
    def fsm_state(self) -> tuple[FsmIndex, int] | None:
        """The index and its state, for a runner that keeps masks on its device. None on the grammar text."""
        return (self._cursor.index, self._cursor.state) if isinstance(self._cursor, FsmCursor) else None

    def mask(self) -> Mask:
        """Returns a bit for each token that may come next, end tokens included.

        It may be shared: do not write to it.
        """
        return self._cursor.mask()

    def fork(self) -> Cursor:
        """Returns a cursor at the same place, which may go ahead without changing the reply."""
        return self._cursor.fork()

    @staticmethod
    def prepare_masks(matchers: Iterable["Matcher"], executor: LLExecutor) -> None:
        """Works out the masks of those that follow grammar text in parallel, so that `mask` finds them ready."""
        cursors = (matcher._cursor for matcher in matchers)
        CfgCursor.fill_together((cursor for cursor in cursors if isinstance(cursor, CfgCursor)), executor)

    def advance(self, tokens: Sequence[int]) -> None:
        """Moves on over the tokens, none of which may be an end token."""
        if tokens:
            self._cursor.advance(list(tokens))
            self._count += len(tokens)
            self._latest = [*self._latest, *tokens[-2:]][-2:]
            if self._closer:
                for token in tokens:
                    self._closer.advance(token)

    def forced(self) -> list[int]:
        """Returns the tokens that the grammar forces next. After advancing over them, ask again."""
        return self._cursor.forced()

    def may_cut_a_value(self, forced: Sequence[int]) -> bool:
        """Tells whether these forced tokens, or the end if there are none, may cut short what the model chose."""
        return may_cut_a_value(self.spellings.join(self._latest), self.spellings.join(forced[:1]))

    @property
    def finished(self) -> bool:
        """The reply is whole, and nothing can be added."""
        return self._cursor.finished

    @property
    def settled(self) -> int:
        """How many of the tokens so far will stay, whatever `close` does."""
        return self._closer.settled if self._closer else self._count

    def close(self) -> list[int] | None:
        """Returns the tokens that make a whole reply of the settled ones within the budget, if there are any."""
        return self._closer.ending() if self._closer else None


def create_matcher(
    vocabulary: Vocabulary, text: GrammarText, index: FsmIndex | None = None, close_within: int | None = None
) -> Matcher:
    closer = None if close_within is None else Closer(vocabulary, text, close_within)
    return Matcher(FsmCursor(index) if index else CfgCursor(vocabulary, text), closer, vocabulary.spellings)
