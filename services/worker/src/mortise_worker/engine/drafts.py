"""Guesses how a reply goes on, by finding its last few tokens earlier in the prompt or the reply.

A guess only saves steps. Every token is still sampled from the model's own logits, and compared with it afterwards.
"""

from array import array
from itertools import cycle, islice

# The length of the match, and the most tokens guessed on the strength of it.
_TRUST = [(3, 15), (2, 5), (1, 3)]
_TOKEN_BYTES = array("I").itemsize


class Drafter:
    def __init__(self) -> None:
        # As bytes, for their fast search.
        self._history = bytearray()

    def guess(self, tokens: list[int], most: int) -> list[int]:
        """`tokens` may only grow between calls."""
        self._history += array("I", tokens[len(self._history) // _TOKEN_BYTES :])
        for length, trusted in _TRUST:
            found = self._history.rfind(self._history[-length * _TOKEN_BYTES :], 0, -_TOKEN_BYTES)
            if found >= 0 and found % _TOKEN_BYTES == 0:
                # A match close behind means a loop, which is followed round again.
                following = cycle(tokens[found // _TOKEN_BYTES + length :][:trusted])
                return list(islice(following, min(most, trusted)))
        return []
