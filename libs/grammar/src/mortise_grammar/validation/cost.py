"""Tells from a schema whether building or running its validator could hold up the gateway. It errs towards yes."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from mortise_grammar.validation.document import Document, children
from mortise_grammar.validation.drafts import DEFINITIONS

# Each of these takes some tens of milliseconds.
_MAX_VISITS = 5_000
_MAX_PATTERN_SIZE = 20_000
_COUNT = re.compile(r"\{(?:\d+,)?(\d{1,9}),?\}")
# These share the members of a value out among them, so none is visited twice.
_DISJOINT = frozenset({"properties", "additionalProperties", "items", "prefixItems", "additionalItems"})


def is_costly(document: Document) -> bool:
    if sum(_pattern_size(schema) for _, schema in document.subschemas) > _MAX_PATTERN_SIZE:
        return True
    if any("$dynamicRef" in schema or "$recursiveRef" in schema for _, schema in document.subschemas):
        return True
    if not any("$ref" in schema for _, schema in document.subschemas):
        return False
    try:
        return _Unfolding(document).visit(document.subschemas[0][1]).visits > _MAX_VISITS + len(document.subschemas)
    except (_UnboundedError, RecursionError):
        return True


def _pattern_size(schema: dict[str, Any]) -> int:
    """Estimates the states that the regex engine compiles."""
    by_pattern = schema.get("patternProperties")
    size = 0
    for pattern in (schema.get("pattern"), *(by_pattern if isinstance(by_pattern, dict) else ())):
        if isinstance(pattern, str):
            copies = sum(map(int, _COUNT.findall(pattern))) * (1 + pattern.count("){"))
            size += len(pattern) + (1 + copies) * (100 if "\\p" in pattern.lower() else 3)
    return size


class _UnboundedError(Exception):
    pass


class _Unfolded(NamedTuple):
    visits: int
    recursive: bool


class _Unfolding:
    """Counts the subschemas that there would be if each reference were replaced by its target."""

    def __init__(self, document: Document) -> None:
        self._by_path = dict(document.subschemas)
        self._done: dict[int, _Unfolded] = {}
        self._root_only = not any(
            "$id" in schema or isinstance(schema.get("id"), str) for _, schema in document.subschemas[1:]
        )

    def visit(self, schema: dict[str, Any]) -> _Unfolded:
        if id(schema) not in self._done:
            self._done[id(schema)] = _Unfolded(1, recursive=True)
            parts = [(steps, self.visit(child)) for steps, child in children(schema) if steps[0] not in DEFINITIONS]
            if isinstance(reference := schema.get("$ref"), str):
                parts.append((("$ref",), self.visit(self._target(reference))))
            ways_back = {() if steps[0] in _DISJOINT else steps for steps, part in parts if part.recursive}
            # Two ways back to itself for one value double the work at each level of that value.
            if len(ways_back) > 1:
                raise _UnboundedError
            self._done[id(schema)] = _Unfolded(1 + sum(part.visits for _, part in parts), bool(ways_back))
        return self._done[id(schema)]

    def _target(self, reference: str) -> dict[str, Any]:
        """Returns what a plain pointer leads to. Any other reference counts as unbounded."""
        target = self._by_path.get(unquote(reference)) if self._root_only else None
        if target is None:
            raise _UnboundedError
        return target
