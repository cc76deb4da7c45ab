"""Reads a number in the form in which jsonschema-rs judges it exactly."""

import math
import sys
from decimal import Decimal

from mortise_grammar import exact_json

# Exact arithmetic takes time and memory by the place, and `1e-999999999` is short to write.
MAX_PLACES = 1000


class TooManyPlacesError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"a number has more decimal places than the limit of {MAX_PLACES:,}")


def judged_number(text: str) -> float | Decimal:
    """Returns a float where that is the same number, or is infinite. The text has a point or an exponent."""
    if len(text) <= sys.float_info.dig and "e" not in text.lower():
        return float(text)
    number = exact_json.number(text)
    if not isinstance(number, exact_json.Exact) or math.isinf(number):
        return float(number)
    written = Decimal(text)
    if number == float(number) and abs(number) < exact_json.WHOLE_FLOATS:
        return float(number)
    if -int(written.as_tuple().exponent) > MAX_PLACES:
        raise TooManyPlacesError
    return written
