"""Names the rule that the model's own value breaks, and puts it into words for the model and for the client."""

import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from mortise_gateway.core.events import Keyword
from mortise_gateway.generation.overruling.values import OwnValue
from mortise_gateway.prompts.description import FORMATS
from mortise_gateway.tool_formats.notations import to_json
from mortise_grammar.outline import Outline

DATE_FORMATS = ("date", "date-time", "time")
BOUNDS: dict[Keyword, tuple[Callable[[Decimal, Decimal], bool], str]] = {
    "minimum": (operator.ge, "at least"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "maximum": (operator.le, "at most"),
    "exclusiveMaximum": (operator.lt, "less than"),
}
NUMBER_RULES: dict[str, str] = {keyword: words for keyword, (_, words) in BOUNDS.items()}
NUMBER_RULES["multipleOf"] = "a multiple of"
_MOST_OPTIONS = 16
# Beyond this, a number is left to the validator.
MOST_DIGITS = 400


def as_number(value: object) -> Decimal | None:
    """Returns a schema's number as it was written, or None for any other value, such as a boolean."""
    return Decimal(str(value)) if isinstance(value, int | float | Decimal) and not isinstance(value, bool) else None


def number_at(outline: Outline, keyword: str) -> Decimal | None:
    return as_number(outline.get(keyword))


def forces_minus(outline: Outline) -> bool:
    """Tells whether only negative numbers fit, so that a minus is the schema's and not read from the conversation."""
    highest, beyond = number_at(outline, "maximum"), number_at(outline, "exclusiveMaximum")
    return (highest is not None and highest < 0) or (beyond is not None and beyond <= 0)


def takes_numbers(outline: Outline) -> bool:
    lists_one = any(as_number(option) is not None for option in outline.options)
    return lists_one or bool({"integer", "number"} & set(outline.types))


def is_multiple(number: Decimal, outline: Outline) -> bool:
    """Whether some alternative for numbers has no `multipleOf`, or one that the number fits."""
    steps = [number_at(one, "multipleOf") for one in outline.alternatives if takes_numbers(one) or not one.types]
    is_vast = any(abs(each.adjusted()) > MOST_DIGITS for each in (number, *filter(None, steps)))
    return is_vast or not steps or any(not step or Fraction(number) % Fraction(step) == 0 for step in steps)


def broken_keyword(own: OwnValue, outline: Outline) -> Keyword:
    """Names the keyword that is most likely to be why the mask refused the value."""
    if outline.options:
        return "const" if outline.get("enum") is None and len(outline.options) == 1 else "enum"
    if (number := own.number) is not None and takes_numbers(outline):
        for keyword, (holds, _) in BOUNDS.items():
            if (bound := number_at(outline, keyword)) is not None and not holds(number, bound):
                return keyword
        if number != number.to_integral_value() and "number" not in outline.types:
            return "type"
        return _first_present(outline, "multipleOf", *BOUNDS)
    if own.quoted and (not outline.types or "string" in outline.types):
        if (most := number_at(outline, "maxLength")) is not None and len(own.value) > most:
            return "maxLength"
        if (least := number_at(outline, "minLength")) is not None and len(own.value) < least:
            return "minLength"
        return _first_present(outline, "format", "pattern")
    return "type"


def rule_in_words(outline: Outline) -> str:
    """Says what a number or a date must be: `a whole number that is at least 1 and at most 1000`."""
    if outline.options:
        return f"one of {', '.join(map(to_json, outline.options[:_MOST_OPTIONS]))}"
    if (form := outline.get("format")) in DATE_FORMATS:
        return f"a {FORMATS[form]}"
    limits = [
        f"{words} {_in_digits(bound)}"
        for keyword, words in NUMBER_RULES.items()
        if (bound := number_at(outline, keyword)) is not None
    ]
    kind = "a number" if "number" in outline.types else "a whole number"
    return f"{kind} that is {' and '.join(limits)}" if limits else kind


def _in_digits(number: Decimal) -> str:
    return f"{number:f}" if abs(number.adjusted()) <= 20 else str(number)


def _first_present(outline: Outline, *keywords: Keyword) -> Keyword:
    candidates: list[Keyword] = [*keywords, "not"]
    return next((keyword for keyword in candidates if outline.get(keyword) is not None), "type")
