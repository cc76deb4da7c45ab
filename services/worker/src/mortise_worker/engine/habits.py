"""What a model has lately chosen at each state of a grammar, which foretells its layout and its usual options.

An index belongs to one API key, so one key's replies tell nothing about another's. Habits go when their index does.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from mortise_grammar.index import FsmIndex

_FIRST_CHANCE = 0.85
# How much the latest choice counts in the chance.
_LATEST_SHARE = 0.3
# Below this chance, the latest choice takes the usual one's place.
_LEAST_CHANCE = 0.4


class Guess(NamedTuple):
    token: int
    chance: float


class Habits:
    """Keeps one token for each state, with the share of recent choices that it would have got right."""

    def __init__(self) -> None:
        self._usual = WeakKeyDictionary[FsmIndex, dict[int, Guess]]()

    def usual(self, index: FsmIndex, state: int) -> Guess | None:
        return self._usual.get(index, {}).get(state)

    def note(self, index: FsmIndex, state: int, token: int) -> None:
        states = self._usual.setdefault(index, {})
        if not (usual := states.get(state)):
            states[state] = Guess(token, _FIRST_CHANCE)
            return
        chance = usual.chance + _LATEST_SHARE * ((token == usual.token) - usual.chance)
        states[state] = Guess(token if chance < _LEAST_CHANCE else usual.token, chance)
