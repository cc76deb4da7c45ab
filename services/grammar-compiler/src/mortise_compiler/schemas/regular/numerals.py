"""The ways to write the numbers in a range, or the multiples of a step.

Digits are bounded, so that every number is finite and a model cannot write one for ever. A bound holds for the
numeral as a client will read it, which is as the nearest double.
"""

import math
import sys
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from mortise_grammar.exact_json import Exact, decimal
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.automata import expression_of
from mortise_grammar.regular.expressions import Expr
from mortise_grammar.regular.patterns import whole

# Enough for any 128-bit integer, and for any double as Python and JavaScript print it.
MAX_DIGITS = 40
# Beyond it, a double loses digits or overflows.
MAX_EXPONENT = 307
# Each mantissa's pattern, with the powers of ten between which it lies.
_MANTISSAS = (
    (rf"[1-9](?:\.\d{{1,{MAX_DIGITS}}})?", 0, 1),
    (r"0\.0{0,2}[1-9]\d{0,5}|[1-9]\d{1,5}(?:\.\d{1,6})?", -3, 6),
)
# A decimal with no more digits than this survives the trip through a double.
EXACT_DIGITS = 15
_MAX_ENDINGS = 2_000
_MAX_REMAINDERS = 13

_DIGIT = whole("[0-9]")
_MINUS, _POINT, _ZERO = rx.text("-"), rx.text("."), rx.text("0")


class Bound(NamedTuple):
    value: float
    exclusive: bool = False

    def __neg__(self) -> "Bound":
        return Bound(-self.value, self.exclusive)


def exact(number: float) -> Fraction:
    """Returns the number as its author wrote it: 0.1 is a tenth."""
    return Fraction(decimal(number))


def grid(low: Bound, high: Bound, places: int, digits: int = MAX_DIGITS) -> tuple[int, int]:
    """Returns the first and last number in range that has so many decimal places, in units of the last place."""
    # The digits are bounded only as far as that leaves some room.
    nearest = max(low.value, -high.value, 0)
    largest: int = 10 ** (max(digits, len(str(int(nearest))) + 1) + places) - 1
    largest = min(largest, int(sys.float_info.max) * 10**places)

    def first(bound: Bound) -> int:
        if bound.value < -largest:
            return -largest
        if not places:
            return max(math.floor(bound.value) + 1 if bound.exclusive else math.ceil(bound.value), -largest)
        if isinstance(bound.value, Exact):  # no double stands for it, so it holds for the numeral itself
            units = exact(bound.value) * Fraction(10) ** places
            return math.floor(units) + 1 if bound.exclusive else math.ceil(units)
        double = float(bound.value)
        if double < bound.value or (double == bound.value and bound.exclusive):
            double = math.nextafter(double, math.inf)
        return max(math.ceil(exact(min(double, sys.float_info.max)) * Fraction(10) ** places), -largest)

    return first(low), -first(-high)


@lru_cache(maxsize=1024)
def decimals(first: int, last: int, places: int) -> Expr:
    """Numerals with no exponent and up to `places` decimals, for a range that `grid` gave."""
    if first > last:
        return rx.NOTHING
    if first == -last and places:
        return rx.concat(rx.optional(_MINUS), _magnitudes(0, last, places))
    negative = _magnitudes(max(-last, 1), -first, places)
    return rx.either(_magnitudes(max(first, 0), last, places), rx.concat(_MINUS, negative))


@lru_cache(maxsize=1024)
def scientific(low: Bound, high: Bound) -> Expr:
    """Numerals such as `1.6e-05` and `250e3` that are in range."""
    options = [_near_bounds(low, high), rx.concat(_MINUS, _near_bounds(-high, -low))]
    for pattern, *span in _MANTISSAS:
        positive, negative = _exponents(low, high, *span), _exponents(-high, -low, *span)
        mantissa = whole(f"(?:{pattern})[eE]")
        if positive is negative:
            options.append(rx.concat(rx.optional(_MINUS), mantissa, positive))
        else:
            options += rx.concat(mantissa, positive), rx.concat(_MINUS, mantissa, negative)
    return rx.choice(options)


def places_of(step: Fraction) -> int:
    return next(places for places in range(step.denominator.bit_length()) if 10**places % step.denominator == 0)


def spelled(units: int, places: int) -> Expr:
    """Returns the numerals of one number, with or without the zeros at its end."""
    return decimals(units, units, places) if units else _magnitudes(0, 0, places)


@lru_cache(maxsize=256)
def multiples(step: Fraction) -> Expr | None:
    """Returns the numerals without an exponent that are multiples, or None if that takes too large an expression.

    Factors of 2 and 5 show in the last digits. Any other factor shows in the remainder of all digits, wherever the
    point stands.
    """
    modulus = step.numerator
    while (shared := math.gcd(modulus, 10)) > 1:
        modulus //= shared
    endings = _endings(step / modulus)
    if endings is None or modulus > _MAX_REMAINDERS:
        return None
    if modulus == 1:
        return endings
    edges = [{remainder: whole("[.-]")} for remainder in range(modulus)]
    for remainder, targets in enumerate(edges):
        for digit in range(10):
            target = (10 * remainder + digit) % modulus
            targets[target] = rx.either(targets.get(target, rx.NOTHING), rx.text(str(digit)))
    return rx.both(endings, expression_of(edges, [rx.EMPTY] + [rx.NOTHING] * (modulus - 1)))


def _endings(step: Fraction) -> Expr | None:
    places = places_of(step)
    if step == Fraction(1, 10**places):
        return whole(rf"-?\d+(?:\.\d{{0,{places}}}0*)?")
    width = places_of(1 / Fraction(step.numerator))
    if 10**width / step > _MAX_ENDINGS:
        return None
    short, padded = [], []
    for units in range(0, 10 ** (width + places), int(step * 10**places)):
        integer, fraction = divmod(units, 10**places)
        tail = whole(rf"\.{fraction:0{places}}".rstrip("0") + "0*" if fraction else r"(?:\.0+)?")
        padded.append(rx.concat(rx.text(f"{integer:0{width}}" if width else ""), tail))
        if len(str(integer)) < width:
            short.append(rx.concat(rx.text(str(integer)), tail))
    return rx.concat(rx.optional(_MINUS), rx.choice([*short, rx.concat(rx.repeat(_DIGIT), rx.choice(padded))]))


def _near_bounds(low: Bound, high: Bound) -> Expr:
    """Returns positive numerals with an exponent at which only some mantissas are in range."""
    places, unit, options = 6, 10**6, []
    sizes = (math.floor(math.log10(bound.value)) for bound in (low, high) if 1e-300 < bound.value < 10**EXACT_DIGITS)
    for power in sorted({size + step for size in sizes for step in (-1, 0)}):
        scale = unit / Fraction(10) ** power
        first, last = unit, 10 * unit - 1
        if low.value > 0:
            units = exact(low.value) * scale
            first = max(first, math.floor(units) + 1 if low.exclusive else math.ceil(units))
        if high.value < math.inf:
            units = exact(high.value) * scale
            last = min(last, math.ceil(units) - 1 if high.exclusive else math.floor(units))
        exponent = rf"[eE]{'-' if power < 0 else '[+]?'}{'0?' * (abs(power) < 10)}{abs(power)}"
        options.append(rx.concat(_magnitudes(first, last, places), whole(exponent)))
    return rx.choice(options)


def _exponents(low: Bound, high: Bound, least: int, most: int) -> Expr:
    powers = range(-MAX_EXPONENT - least, MAX_EXPONENT + 2 - most)
    inside = [power for power in powers if low.value < 10.0 ** (power + least) and 10.0 ** (power + most) < high.value]
    if not inside:
        return rx.NOTHING

    def unsigned(first: int, last: int) -> Expr:
        return rx.either(_integers(first, last), rx.concat(_ZERO, _integers(first, min(last, 9))))

    upward, downward = unsigned(max(inside[0], 0), inside[-1]), unsigned(max(-inside[-1], 0), -inside[0])
    if upward is downward:
        return rx.concat(whole("[+-]?"), upward)
    return rx.either(rx.concat(rx.optional(rx.text("+")), upward), rx.concat(_MINUS, downward))


def _magnitudes(first: int, last: int, places: int) -> Expr:
    if first > last or not places:
        return _integers(first, last)
    unit = 10**places

    def with_fraction(integers: Expr, low: int, high: int) -> Expr:
        fraction = rx.concat(_POINT, rx.choice(_digit_runs(f"{low:0{places}}", f"{high:0{places}}", may_stop=True)))
        return rx.concat(integers, fraction if low else rx.optional(fraction))

    (low, low_fraction), (high, high_fraction) = divmod(first, unit), divmod(last, unit)
    if low == high:
        return with_fraction(rx.text(str(low)), low_fraction, high_fraction)
    cut_below, cut_above = low_fraction > 0, high_fraction < unit - 1
    return rx.either(
        with_fraction(rx.text(str(low)), low_fraction, unit - 1) if cut_below else rx.NOTHING,
        with_fraction(_integers(low + cut_below, high - cut_above), 0, unit - 1),
        with_fraction(rx.text(str(high)), 0, high_fraction) if cut_above else rx.NOTHING,
    )


def _integers(first: int, last: int) -> Expr:
    if first > last:
        return rx.NOTHING
    options: list[Expr] = []
    full_widths = []
    for width in range(len(str(first)), len(str(last)) + 1):
        low, high = max(first, 10 ** (width - 1)), min(last, 10**width - 1)
        if (low, high) == (10 ** (width - 1), 10**width - 1):
            full_widths.append(width)
        elif low <= high:
            options += _digit_runs(str(low), str(high), may_stop=False)
    if full_widths:
        options.append(rx.concat(whole("[1-9]"), rx.repeat(_DIGIT, full_widths[0] - 1, full_widths[-1] - 1)))
    return rx.choice([rx.NOTHING if first else _ZERO, *options])


def _digit_runs(low: str, high: str, *, may_stop: bool, before: str = "") -> Iterator[Expr]:
    """Yields digit strings between two of the same length. With `may_stop`, zeros at the end can be left out."""
    if not high.strip("0"):
        yield rx.concat(rx.text(before), rx.repeat(_ZERO, int(not before) if may_stop else len(high), len(high)))
        return
    if may_stop and before and not low.strip("0"):
        yield rx.text(before)
    rest = len(low) - 1
    first, last = int(low[0]), int(high[0])
    cut_below, cut_above = bool(low[1:].strip("0")), bool(high[1:].strip("9"))
    if first == last and (cut_below or cut_above):
        yield from _digit_runs(low[1:], high[1:], may_stop=may_stop, before=before + low[0])
        return
    if cut_below:
        yield from _digit_runs(low[1:], "9" * rest, may_stop=may_stop, before=before + low[0])
    if first + cut_below <= last - cut_above:
        leading = rx.chars(((ord("0") + first + cut_below, ord("0") + last - cut_above),))
        yield rx.concat(rx.text(before), leading, rx.repeat(_DIGIT, 0 if may_stop else rest, rest))
    if cut_above:
        yield from _digit_runs("0" * rest, high[1:], may_stop=may_stop, before=before + high[0])
