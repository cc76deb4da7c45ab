"""What a validator is, and what it says of a text that does not fit."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Violation:
    message: str
    # Points into the schema as the client wrote it, such as `#/properties/tags/uniqueItems`.
    schema_path: str = "#"
    # The keys and indices that lead to the offending value.
    instance_path: tuple[str | int, ...] = ()


class Validator(Protocol):
    @property
    def may_stall(self) -> bool:
        """Whether `check` can take any time, and so must run in a process that can be killed."""

    def check(self, text: str) -> Violation | None: ...
