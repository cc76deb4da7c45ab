"""The settings of a canary, and the outcomes by which it is judged."""

from typing import Annotated, Literal

from pydantic import Field

from mortise_common.api.manifest import Count, Manifest, Positive

# What became of a request for a shared alias. It counts under the first of these that applies.
Outcome = Literal["failed", "refused", "cut", "regenerated", "overruled", "valid"]

_Points = Annotated[float, Field(ge=0, le=100)]


class Thresholds(Manifest):
    failed: _Points = 2
    """For requests that the version could not serve, even if another then did."""
    refused: _Points = 2
    """For constraints that did not compile or could not be met."""
    cut: _Points = 5
    """For replies that ran out of tokens."""
    regenerated: _Points = 5
    """For replies in which a value was generated again."""
    overruled: _Points = 5
    """For replies in which the schema overruled the model."""


class Canary(Manifest):
    step_percent: Annotated[int, Field(ge=1, le=100)] = 20
    """How much of the traffic each step adds."""
    step_seconds: Count = 300
    """The least time that a step lasts."""
    min_requests: Positive = 100
    """The requests that this version, and the others together, must each have had before a step is judged."""
    thresholds: Thresholds = Thresholds()
    """By how many percentage points this version's share of each bad outcome may exceed the others'."""
