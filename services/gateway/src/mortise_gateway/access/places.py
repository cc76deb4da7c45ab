"""Bounds the work in flight. A request takes a place before its body is read, and then one for each further choice."""

from mortise_common.errors import InvalidRequestError, OverloadedError
from mortise_common.shares import Shares
from mortise_gateway.access.keys import Key


class Places:
    """Those of one request."""

    def __init__(self, shares: Shares, key: Key) -> None:
        self._shares = shares
        self._tenant = key.name
        self._held = 0

    def __enter__(self) -> "Places":
        self.hold(1)
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    def hold(self, choices: int) -> None:
        shares = self._shares
        if choices > shares.capacity:
            cause = f"{choices} choices pass this server's limit of {shares.capacity} in flight"
            raise InvalidRequestError(f"n: {cause}", "n")
        self._release()
        if not shares.take(self._tenant, choices):
            full = shares.taken + choices > shares.capacity
            subject = "The server is at" if full else "This key has its share of"
            raise OverloadedError(f"{subject} the limit of {shares.capacity} choices in flight.")
        self._held = choices

    def _release(self) -> None:
        if self._held:
            self._shares.give_back(self._tenant, self._held)
            self._held = 0
