"""Finds the unknown fields that must not be ignored: those that hold a constraint, which would be dropped with them."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from mortise_common.documents import likely

_LIKENESS = 0.85
_LONGEST_TYPO = 32
# Comparing spellings is slow, and clients send a handful of unknown fields.
_MOST_COMPARED = 64
_ASKS_NOTHING: tuple[object, ...] = ("", "text", "none", {"type": "text"}, {}, [], False)
# Where clients and other servers put a request's further fields.
_ENVELOPES = frozenset(
    "extrabody extra modelkwargs nvext options outputconfig generationconfig parameters samplingparams text".split()  # noqa: SIM905
)


def folded(name: str) -> str:
    return name[:64].lower().replace("_", "").replace("-", "")


def unknown_field(name: str, known: Collection[str]) -> str:
    meant = likely(name[:_LONGEST_TYPO], known, likeness=0.6)
    return f"is not a field (did you mean {meant}?)" if meant else f"is not a field; the fields are {', '.join(known)}"


class Strays:
    """The stray fields of an object, with advice for each. A typo of one of the `spellings` counts as that name."""

    def __init__(self, advice: Mapping[str, str], spellings: tuple[str, ...] = (), *, envelopes: bool = False) -> None:
        """With `envelopes`, it also looks one level into fields such as `extra_body`."""
        self._advice = {folded(name): words for name, words in advice.items()}
        self._spellings = spellings
        self._inner = Strays(advice, spellings) if envelopes else None

    def among(self, fields: Mapping[str, Any], names: Iterable[str]) -> tuple[str, str] | None:
        """Returns the path of the first stray field among those names, and why it is refused."""
        for number, name in enumerate(names):
            if (value := fields[name]) is None or value in _ASKS_NOTHING:
                continue
            advice = self._advice.get(folded(name))
            if not advice and number < _MOST_COMPARED and len(name) <= _LONGEST_TYPO:
                advice = self._advice.get(folded(_meant_by(name, self._spellings)))
            if advice:
                return name, f"is not read here, so its constraint would be dropped: {advice}"
            is_envelope = isinstance(value, dict) and folded(name) in _ENVELOPES
            if self._inner and is_envelope and (inner := self._inner.among(value, value)):
                return f"{name}.{inner[0]}", inner[1]
        return None


def sent_as(*names: str, where: str = "") -> dict[str, str]:
    return {name: f"send it as {name}{where}" for name in names}


@lru_cache(1024)
def _meant_by(name: str, spellings: tuple[str, ...]) -> str:
    return likely(name, spellings, _LIKENESS) or ""
