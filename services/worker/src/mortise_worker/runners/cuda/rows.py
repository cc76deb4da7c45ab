"""Which rows of a step's logits a sequence takes its tokens from: one, and one more for each run of its draft."""

from collections.abc import Sequence as Many
from itertools import accumulate, chain
from typing import NamedTuple

from mortise_grammar.index import FsmIndex
from mortise_worker.engine.sequence import Sequence


class Row(NamedTuple):
    """A row of logits from which to pick a token for a sequence, supposing that the `drafted` ones come first."""

    sequence: Sequence
    drafted: Many[int] = ()

    @property
    def position(self) -> int:
        """The token's place in the reply."""
        return len(self.sequence.tokens) + len(self.drafted) - len(self.sequence.request.prompt)

    @property
    def fsm_state(self) -> tuple[FsmIndex, int] | None:
        matcher = self.sequence.matcher
        if not (matcher and (place := matcher.fsm_state)):
            return None
        index, state = place
        for token in self.drafted:
            state = index.after(state, token)
        return index, state


class DraftRows:
    """The rows of a sequence with a draft, which begin at `first` in the step's logits."""

    def __init__(self, sequence: Sequence, first: int) -> None:
        self._sequence = sequence
        self._length = len(sequence.tokens)
        self._drafted = list(chain.from_iterable(sequence.draft))
        # Each row's place in the logits, by the number of drafted tokens before it.
        counts = accumulate(map(len, sequence.draft), initial=0)
        self._places = {count: first + row for row, count in enumerate(counts)}

    @property
    def due(self) -> int | None:
        """The place of the row for the sequence's next token, or None once it has parted from its draft."""
        added = self._sequence.tokens[self._length :]
        return self._places.get(len(added)) if added == self._drafted[: len(added)] else None

    def with_known_masks(self) -> dict[int, Row]:
        """Returns the row that is due and, unless its mask needs a parser to have got there, each later one."""
        sequence, added = self._sequence, len(self._sequence.tokens) - self._length
        if sequence.done or (due := self.due) is None:
            return {}
        if sequence.matcher and not sequence.matcher.fsm_state:
            return {due: Row(sequence)}
        later = (item for item in self._places.items() if item[0] >= added)
        return {place: Row(sequence, self._drafted[added:count]) for count, place in later}
