"""Follows one reply through its grammar. The tier decides the cost of a step, and nothing else."""

from collections.abc import Sequence
from typing import Literal

from mortise_grammar.cfg import CfgCursor, GrammarError
from mortise_grammar.closing import Closer
from mortise_grammar.forcing import forced_tokens
from mortise_grammar.index import FsmIndex
from mortise_grammar.vocabulary import Mask, Vocabulary

__all__ = ["GrammarError", "Matcher", "create_matcher"]


class Matcher:
    def __init__(self, vocabulary: Vocabulary, cursor: CfgCursor, closer: Closer | None) -> None:
        self.tier: Literal["cfg", "fsm"] = "cfg"
        self._vocabulary = vocabulary
        self._cursor = cursor
        self._closer = closer
        self._count = 0

    def mask(self) -> Mask:
        """A bit for each token that may come next, end tokens included. It is shared: do not write to it."""
        return self._cursor.mask()

    def advance(self, tokens: Sequence[int]) -> None:
        """Takes any tokens but end tokens."""
        if tokens:
            self._cursor.advance(list(tokens))
            self._count += len(tokens)
            if self._closer:
                self._closer.advance(list(tokens))

    def forced(self) -> list[int]:
        """Tokens that need no model. After advancing over them, ask again."""
        forced = self._cursor.forced_bytes()
        return forced_tokens(self._vocabulary, forced, self.mask) if forced else []

    @property
    def finished(self) -> bool:
        """The reply is whole, and nothing can be added."""
        return self._cursor.finished

    @property
    def settled(self) -> int:
        """How many of the tokens so far will stay, whatever `close` does."""
        return self._closer.settled if self._closer and self._closer.ending is not None else self._count

    def close(self) -> list[int] | None:
        """The tokens that make a whole reply of the settled ones within the budget, if there are any."""
        return self._closer.ending if self._closer else None


def create_matcher(
    vocabulary: Vocabulary, text: str, index: FsmIndex | None = None, close_within: int | None = None
) -> Matcher:
    closer = None if close_within is None else Closer(vocabulary, text, close_within)
    return Matcher(vocabulary, CfgCursor(vocabulary, text), closer)
