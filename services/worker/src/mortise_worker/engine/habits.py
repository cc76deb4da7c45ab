"""What a model has lately chosen at each state of an FSM index, which foretells its layout and its usual options."""

import threading
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from mortise_grammar.index import FsmIndex
from mortise_worker.engine.chunks import Mask

_FIRST_CHANCE = 0.85
# How much the latest choice counts in the chance.
_LATEST_SHARE = 0.3
# Below this chance, the latest choice takes the usual one's place.
_LEAST_CHANCE = 0.4
_SALTS_OF_AN_INDEX = 64


class Guess(NamedTuple):
    token: int
    chance: float


def is_free_text(allowed: Mask) -> bool:
    """Tells whether most tokens are allowed, as in a string, which may end at any of them."""
    return 2 * int(np.count_nonzero(allowed)) > len(allowed)


class Habits:
    """One token for each state of an index, with the share of recent choices that it would have got right."""

    def __init__(self) -> None:
        # None for a state of free text, which the prompt foretells better.
        self._usual: dict[int, Guess | None] = {}

    def usual(self, state: int) -> Guess | None:
        return self._usual.get(state)

    def note(self, index: FsmIndex, state: int, token: int) -> None:
        if state not in self._usual:
            self._usual[state] = None if is_free_text(index.mask(state)) else Guess(token, _FIRST_CHANCE)
        elif usual := self._usual[state]:
            chance = usual.chance + _LATEST_SHARE * ((token == usual.token) - usual.chance)
            self._usual[state] = Guess(token if chance < _LEAST_CHANCE else usual.token, chance)


class HabitCache:
    """Keeps habits for as long as their index lives.

    Each salt has its own, as API keys share the index of a `warmup` entry. Otherwise the speed of one key's reply would
    show what another's have held.
    """

    def __init__(self) -> None:
        self._by_index = WeakKeyDictionary[FsmIndex, LRUCache[str, Habits]]()
        self._lock = threading.Lock()

    def of(self, index: FsmIndex, salt: str) -> Habits:
        with self._lock:
            by_salt = self._by_index.setdefault(index, LRUCache(_SALTS_OF_AN_INDEX))
            return by_salt.setdefault(salt, Habits())
