"""Turns the keywords that speak of one type into a shape, and listed values into shapes."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from mortise_compiler.schemas.logic.containers import ANY_ARRAY, ANY_OBJECT, Array, Declaration, KeyRule, Object, Quota
from mortise_compiler.schemas.logic.formulas import Formula, Source
from mortise_compiler.schemas.logic.shapes import UNBOUNDED, Constants, Number, Shape, String
from mortise_compiler.schemas.logic.terms import NEVER, Fits, Term
from mortise_compiler.schemas.regular.formats import CHECKED_FORMATS, MASKED_FORMATS, base64_language, format_language
from mortise_compiler.schemas.regular.numerals import Bound, exact
from mortise_grammar.exact_json import Exact
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.expressions import LONGEST_MINIMUM
from mortise_grammar.regular.patterns import Pattern, search_pattern
from mortise_grammar.validation.document import SchemaError

ANY_SCALARS: list[Shape] = [String(), Number(), Constants.of([True, False, None])]
ANY_VALUE: list[Shape] = [*ANY_SCALARS, ANY_ARRAY, ANY_OBJECT]
# An upper limit beyond this cannot be reached within any context window.
_OUT_OF_REACH = 10_000_000


@dataclass(frozen=True)
class Keywords:
    """One schema object, with only the keywords that its draft defines."""

    values: dict[str, Any]
    path: str
    # Reads the subschema under some steps from this one.
    child: Callable[..., Formula]

    def source(self, keyword: str) -> Source:
        return Source(self.path, keyword)

    def at_least(self, keyword: str, default: int = 0) -> int:
        return self.within_limit(keyword, self.values.get(keyword, default))

    def within_limit(self, keyword: str, minimum: float) -> int:
        """Returns the minimum, or refuses one that is too large.

        One step of a worker walks all the text that a grammar forces, so there cannot be too much of it.
        """
        if minimum > LONGEST_MINIMUM:
            raise SchemaError(self.path, f"{keyword} asks for a length over the limit of {LONGEST_MINIMUM:,}")
        return int(minimum)

    def pattern(self, keyword: str, source: str) -> Pattern:
        pattern = search_pattern(source)
        if pattern.language is not rx.NOTHING:
            self.within_limit(keyword, pattern.language.shortest)
        return pattern

    def at_most(self, keyword: str) -> float:
        limit = self.values.get(keyword, UNBOUNDED)
        return int(limit) if limit < _OUT_OF_REACH else UNBOUNDED


def typed_shapes(schema: Keywords) -> list[Shape]:
    kinds = schema.values.get("type", ["string", "number", "boolean", "null", "array", "object"])
    return [_shape_of(kind, schema) for kind in ([kinds] if isinstance(kinds, str) else kinds)]


def listed_shapes(values: list[Any], source: Source) -> list[Shape]:
    def exactly(value: object) -> Term:
        return (Fits(source, listed_shapes([value], source)),)

    if any(isinstance(value, str) and len(value) > LONGEST_MINIMUM for value in values):
        raise SchemaError(source.path, f"{source.keyword} has a string longer than the limit of {LONGEST_MINIMUM:,}")
    scalars = Constants.of(
        _comparable(value) for value in values if not isinstance(value, dict | list) and not _is_too_large(value)
    )
    shapes: list[Shape] = [scalars] if scalars.values else []
    for value in values:
        if isinstance(value, list):
            shapes.append(Array(tuple(map(exactly, value)), min_items=len(value), max_items=len(value)))
        elif isinstance(value, dict):
            no_others = KeyRule((NEVER,), source, except_names=frozenset(value))
            members = {key: exactly(member) for key, member in value.items()}
            order = Declaration(names=tuple(value), evaluates=False)
            shapes.append(Object(members, frozenset(value), rules=(no_others,), declarations=(order,)))
    return shapes


def _shape_of(kind: str, schema: Keywords) -> Shape:
    match kind:
        case "string":
            return _string(schema)
        case "number" | "integer":
            return _number(schema, integer=kind == "integer")
        case "array":
            return _array(schema)
        case "object":
            return _object(schema)
    return Constants.of([True, False] if kind == "boolean" else [None])


def _string(schema: Keywords) -> String:
    languages, formats, checked = [], [], []
    if "pattern" in schema.values:
        pattern = schema.pattern("pattern", schema.values["pattern"])
        languages.append(pattern.language)
        if not pattern.exact:
            checked.append("pattern")
    if (name := schema.values.get("format")) in MASKED_FORMATS:
        languages.append(format_language(name))
        formats.append("format")
    if name in CHECKED_FORMATS:
        checked.append("format")
    if schema.values.get("contentEncoding") == "base64":
        languages.append(base64_language())
    if schema.values.get("contentMediaType") == "application/json":
        checked.append("contentMediaType")
    return String(
        rx.both(*languages),
        schema.at_least("minLength"),
        schema.at_most("maxLength"),
        frozenset(map(schema.source, formats)),
        checked=frozenset(map(schema.source, checked)),
    )


def _number(schema: Keywords, *, integer: bool) -> Number:
    def bounds(inclusive: str, exclusive: str) -> Iterator[Bound]:
        # Draft 4 has a flag where later drafts have a second bound.
        flag_or_bound = schema.values.get(exclusive, False)
        if inclusive in schema.values:
            yield _bound(schema.values[inclusive], exclusive=flag_or_bound is True)
        if not isinstance(flag_or_bound, bool):
            yield _bound(flag_or_bound, exclusive=True)

    steps = [(Fraction(1), schema.source("type"))] if integer else []
    if "multipleOf" in schema.values:
        steps.append((exact(_comparable(schema.values["multipleOf"])), schema.source("multipleOf")))
    low = max(bounds("minimum", "exclusiveMinimum"), default=Bound(-UNBOUNDED))
    high = -max((-bound for bound in bounds("maximum", "exclusiveMaximum")), default=Bound(-UNBOUNDED))
    return Number(low, high, integer, tuple(steps))


def _bound(value: float, *, exclusive: bool) -> Bound:
    if _is_too_large(value):
        return Bound(UNBOUNDED if value > 0 else -UNBOUNDED, exclusive=True)
    return Bound(_comparable(value), exclusive)


def _comparable(value: Any) -> Any:
    """Turns a `Decimal` into an `Exact`.

    A `Decimal` would be compared with a float's binary value, and not with the number that was written.
    """
    return Exact(str(value).lower()) if isinstance(value, Decimal) else value


def _is_too_large(value: object) -> bool:
    """Tells whether it is an integer that most parsers would read as infinite."""
    return isinstance(value, int) and abs(value) > sys.float_info.max


def _array(schema: Keywords) -> Array:
    values = schema.values
    first, rest = ("items", "additionalItems") if isinstance(values.get("items"), list) else ("prefixItems", "items")
    prefix = tuple((schema.child(first, index),) for index in range(len(values.get(first, ()))))
    quotas = []
    if "contains" in values:
        counts = schema.at_least("minContains", 1), schema.at_most("maxContains")
        quotas.append(Quota((schema.child("contains"),), schema.source("contains"), *counts))
    return Array(
        prefix,
        (schema.child(rest),) if rest in values else (),
        schema.at_least("minItems"),
        schema.at_most("maxItems"),
        schema.source("uniqueItems") if values.get("uniqueItems") else None,
        tuple(quotas),
        (((), UNBOUNDED if rest in values else len(prefix)),),
    )


def _object(schema: Keywords) -> Object:
    values = schema.values
    names = tuple(values.get("properties", ()))
    members: dict[str, Term] = {name: (schema.child("properties", name),) for name in names}
    members |= {name: () for name in values.get("required", ()) if name not in members}
    patterns = {source: schema.pattern("patternProperties", source) for source in values.get("patternProperties", ())}
    by_pattern = schema.source("patternProperties")
    rules = [
        KeyRule((schema.child("patternProperties", source),), by_pattern, pattern.language)
        for source, pattern in patterns.items()
        if pattern.exact
    ]
    languages = tuple(pattern.language for pattern in patterns.values())
    others = "additionalProperties" in values
    if others:
        term, source = (schema.child("additionalProperties"),), schema.source("additionalProperties")
        rules.append(KeyRule(term, source, except_names=frozenset(names), except_patterns=languages))
    counted = [keyword for keyword in ("minProperties", "maxProperties") if keyword in values]
    return Object(
        members,
        frozenset(values.get("required", ())),
        rules=tuple(rules),
        min_keys=schema.at_least("minProperties"),
        max_keys=schema.at_most("maxProperties"),
        count_source=schema.source(counted[0]) if counted else None,
        declarations=(Declaration((), names if "properties" in values else None, languages, others),),
        checked=frozenset() if all(pattern.exact for pattern in patterns.values()) else frozenset([by_pattern]),
    )
