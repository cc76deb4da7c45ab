"""The FSM index."""

from typing import Self

from mortise_common.errors import MortiseError
from mortise_grammar.vocabulary import Vocabulary


class CorruptArtifactError(MortiseError):
    """What the cache holds is damaged, or was made for something else."""


class FsmIndex:
    nbytes = 0

    @classmethod
    def from_bytes(cls, data: bytes, key: str, vocabulary: Vocabulary) -> Self:
        raise CorruptArtifactError("unknown format")
