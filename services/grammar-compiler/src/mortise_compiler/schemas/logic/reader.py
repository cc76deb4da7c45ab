"""Reads a schema document into formulas. Each keyword that combines schemas is rewritten by one small function."""

from collections.abc import Callable
from typing import Any

from mortise_compiler.schemas.logic.containers import Object
from mortise_compiler.schemas.logic.formulas import (
    AllOf,
    AnyOf,
    Formula,
    KeysFit,
    Not,
    OneOf,
    Ref,
    Unevaluated,
    Unmasked,
    in_place,
)
from mortise_compiler.schemas.logic.keywords import ANY_VALUE, Keywords, listed_shapes, typed_shapes
from mortise_compiler.schemas.logic.references import References
from mortise_compiler.schemas.logic.terms import ALWAYS, NEVER, Fits
from mortise_grammar.constraint import Schema
from mortise_grammar.pointers import pointer, value_at
from mortise_grammar.validation.document import MAX_NESTING, Document, SchemaError
from mortise_grammar.validation.drafts import in_force

# fmt: off
_TYPED = frozenset({
    "type", "minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains",
    "properties", "patternProperties", "additionalProperties", "required", "minProperties", "maxProperties",
})
# fmt: on
_COMBINATIONS: dict[str, type[AllOf | AnyOf | OneOf]] = {"allOf": AllOf, "anyOf": AnyOf, "oneOf": OneOf}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# A level of the schema makes up to three levels of formulas.
_MAX_DEPTH_IN_PLACE = 3 * MAX_NESTING


class Reader:
    def __init__(self, document: Document) -> None:
        self._draft = document.draft
        self._references = References(document)
        self._formulas: dict[str, Formula] = {}
        self._links: list[tuple[Ref, str, Schema]] = []
        self.root = self._read("#", document.schema)
        # The list grows as targets are read. A loop, unlike recursion, takes chains of any length.
        for link, path, schema in self._links:
            link.target = self._read(path, schema)
        depths: dict[Formula, int] = {}
        for link, _, _ in self._links:
            _depth_in_place(link, depths, 0)

    @property
    def size(self) -> int:
        return len(self._formulas)

    def _read(self, path: str, schema: Schema) -> Formula:
        if isinstance(schema, bool):
            return ALWAYS if schema else NEVER
        if path not in self._formulas:
            self._formulas[path] = self._read_keywords(self._keywords(path, schema))
        return self._formulas[path]

    def _keywords(self, path: str, schema: dict[str, Any]) -> Keywords:
        def child(*steps: str | int) -> Formula:
            return self._read(pointer(steps, path), value_at(schema, list(map(str, steps))))

        return Keywords(in_force(schema, self._draft), path, child)

    def _read_keywords(self, schema: Keywords) -> Formula:
        # The order of the parts becomes the order of keys, so the typed keywords stand where `properties` does.
        lead = "properties" if "properties" in schema.values else next(filter(_TYPED.__contains__, schema.values), None)
        parts: list[Formula] = []
        for keyword in schema.values:
            if keyword == lead:
                parts.append(Fits(schema.source("type"), typed_shapes(schema)))
            elif keyword in _REFERENCES:
                parts.append(self._reference(schema, keyword))
            elif keyword in _REWRITES:
                parts.append(_REWRITES[keyword](schema, keyword))
        parts.sort(key=lambda part: isinstance(part, Unevaluated))
        if len(parts) == 1 and not isinstance(parts[0], Unevaluated):
            return parts[0]
        return AllOf(parts[0].source, parts) if parts else ALWAYS

    def _reference(self, schema: Keywords, keyword: str) -> Formula:
        target = self._references.target(schema.path, keyword, schema.values[keyword])
        if target is None:
            return Unmasked(schema.source(keyword))
        link = Ref(schema.source(keyword), ALWAYS)
        self._links.append((link, *target))
        return link


def _listed(schema: Keywords, keyword: str) -> Formula:
    values = schema.values[keyword] if keyword == "enum" else [schema.values[keyword]]
    return Fits(schema.source(keyword), listed_shapes(values, schema.source(keyword)))


def _combination(schema: Keywords, keyword: str) -> Formula:
    parts = [schema.child(keyword, index) for index in range(len(schema.values[keyword]))]
    return _COMBINATIONS[keyword](schema.source(keyword), parts)


def _not(schema: Keywords, keyword: str) -> Formula:
    return Not(schema.source(keyword), schema.child(keyword))


def _conditional(schema: Keywords, keyword: str) -> Formula:
    source, condition = schema.source(keyword), schema.child(keyword)
    then, otherwise = (schema.child(branch) if branch in schema.values else ALWAYS for branch in ("then", "else"))
    return AnyOf(source, [AllOf(source, [condition, then]), AllOf(source, [Not(source, condition), otherwise])])


def _dependencies(schema: Keywords, keyword: str) -> Formula:
    """Rewrites dependencies: each key is either absent, or there together with what it needs."""
    source = schema.source(keyword)
    others = [shape for shape in ANY_VALUE if not isinstance(shape, Object)]
    conditions: list[Formula] = []
    for key, needs in schema.values[keyword].items():
        keys = [key, *needs] if isinstance(needs, list) else [key]
        present = Fits(source, [Object(dict.fromkeys(keys, ()), frozenset(keys), intruders=frozenset([key]))])
        needed = ALWAYS if isinstance(needs, list) else schema.child(keyword, key)
        absent = Fits(source, [*others, Object({key: (NEVER,)})])
        conditions.append(AnyOf(source, [absent, AllOf(source, [present, needed])]))
    return AllOf(source, conditions)


def _property_names(schema: Keywords, keyword: str) -> Formula:
    return KeysFit(schema.source(keyword), schema.child(keyword))


def _unevaluated(schema: Keywords, keyword: str) -> Formula:
    return Unevaluated(schema.source(keyword), "array" if "Items" in keyword else "object", schema.child(keyword))


_REWRITES: dict[str, Callable[[Keywords, str], Formula]] = {
    **dict.fromkeys(["enum", "const"], _listed),
    **dict.fromkeys(_COMBINATIONS, _combination),
    **dict.fromkeys(["dependencies", "dependentRequired", "dependentSchemas"], _dependencies),
    **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], _unevaluated),
    "not": _not,
    "if": _conditional,
    "propertyNames": _property_names,
}


def _depth_in_place(formula: Formula, depths: dict[Formula, int], above: int) -> int:
    """Refuses references that go round, or very far, without ever stepping into a member of the value."""
    if depths.get(formula) == -1:
        raise SchemaError(formula.source.path, "the schema refers to itself without end")
    if formula not in depths and above <= _MAX_DEPTH_IN_PLACE:
        depths[formula] = -1
        below = [_depth_in_place(part, depths, above + 1) for part in in_place(formula)]
        depths[formula] = 1 + max(below, default=0)
    if above + depths.get(formula, 0) > _MAX_DEPTH_IN_PLACE:
        raise SchemaError(
            formula.source.path, f"references nest the schema deeper than the limit of {MAX_NESTING} levels"
        )
    return depths[formula]
