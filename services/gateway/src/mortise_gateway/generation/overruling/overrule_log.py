"""Keeps the overruled values of one choice, through all its attempts."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from mortise_common.api.options import OnOverrule
from mortise_common.errors import OverruledError
from mortise_gateway.core.events import Keyword, Overruled
from mortise_gateway.generation.overruling.spellings import is_cut_from, says_the_same
from mortise_gateway.generation.overruling.values import OwnValue, read_json
from mortise_grammar.outline import Outline, Path
from mortise_grammar.pointers import pointer

# A call's index, or None for the content, and the path within it.
Address = tuple[int | None, Path]

_LONGEST_WANTED = 200
_ABSENT = object()


@dataclass
class Entry:
    """A value in whose place the model wanted something else."""

    keyword: Keyword
    probability: float
    outline: Outline
    # The reply's tokens before the one that was refused.
    position: int
    # None where the model wanted no value at all, or more of them.
    own: OwnValue | None = None
    asked_again: bool = False
    # Nothing more is to be done about it, whatever the mask goes on to refuse.
    closed: bool = False

    @property
    def wanted(self) -> str | None:
        return self.own.text[:_LONGEST_WANTED] if self.own else None


class OverruleLog:
    def __init__(self, choice: int, policy: OnOverrule) -> None:
        self.policy = policy
        self.entries: dict[Address, Entry] = {}
        self.hearings = Counter[Address]()
        # The last refusal that was let stand, which comes again when the reply is resumed before it.
        self.passed: tuple[int, int] | None = None
        self._choice = choice
        self._listed: dict[int | None, list[Overruled]] = {}

    @property
    def overruled(self) -> list[Overruled]:
        return [each for listed in self._listed.values() for each in listed]

    def is_cut(self, address: Address, text: str) -> bool:
        """Whether the model, asked again, has itself cut its number to fit."""
        entry = self.entries.get(address)
        if not entry or entry.closed or not entry.own or (number := entry.own.number) is None:
            return False
        about = f"{pointer(address[1], base='')} {entry.outline.get('description')}"
        return is_cut_from(number, text, about)

    def clear(self) -> None:
        """Forgets everything, as the reply is begun again."""
        self.entries, self._listed, self.passed = {}, {}, None
        self.hearings.clear()

    def forget_from(self, position: int) -> None:
        """Forgets the values from this token on, as the reply is written anew from there."""
        self.entries = {address: entry for address, entry in self.entries.items() if entry.position < position}

    def close(self, call: int | None, text: str | None, origin: str) -> None:
        """Lists what a value lost to its schema. The text is None where the value was cut short."""
        entries = {path: entry for (own_call, path), entry in self.entries.items() if own_call == call}
        whole = read_json(text) if entries and text is not None else _ABSENT
        listed = self._listed[call] = []
        for path, entry in entries.items():
            value = _value_at(whole, path)
            if entry.own and value is not _ABSENT and says_the_same(entry.own, value, entry.outline):
                continue
            if self.policy == "refuse":
                raise refusal_of(entry, path, origin)
            listed.append(
                Overruled(
                    choice=self._choice,
                    tool_call=call,
                    path=pointer(path, base=""),
                    keyword=entry.keyword,
                    probability=round(entry.probability, 4),
                    wanted=entry.wanted,
                )
            )


def refusal_of(entry: Entry, path: Path, origin: str, rule: str = "") -> OverruledError:
    """Words the 422 for a value that the client would sooner have refused than overruled."""
    wanted = "wanted to end otherwise" if entry.wanted is None else f"wants to write {entry.wanted!r}"
    where = pointer(path, base="") or "the top level"
    cause = f"{origin}: at {where} the model {wanted}, which the schema's `{entry.keyword}` forbids"
    return OverruledError(cause + (f": the value must be {rule}" if rule else ""), origin)


def _value_at(value: Any, path: Path) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return _ABSENT
    return value
