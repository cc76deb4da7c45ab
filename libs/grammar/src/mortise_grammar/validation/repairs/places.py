"""The places in a schema that hold subschemas, and notes on them."""

from collections import deque
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from mortise_common.keywords import HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS
from mortise_grammar.constraint import Schema
from mortise_grammar.pointers import pointed_steps, pointer, value_at
from mortise_grammar.validation.document import children

# A change that was made; a key that is no keyword; a keyword that the draft switches off; a likely mistake.
Kind: TypeAlias = Literal["repair", "unknown", "inactive", "doubtful"]
_HOLDERS = HOLD_SCHEMAS | HOLD_NAMED_SCHEMAS


class Note(NamedTuple):
    kind: Kind
    path: str
    keyword: str
    message: str


class Place(NamedTuple):
    path: str
    schema: dict[str, Any]
    # The nearest schema above with an id of its own, or else the root. The root has none.
    outer: "Place | None" = None
    # Under `not` or `if`, where to allow less is to allow more.
    negated: bool = False

    @property
    def resource(self) -> "Place":
        """The schema at which a pointer that stands here starts."""
        own_id = self.schema.get("$id")
        return self if self.outer is None or (isinstance(own_id, str) and own_id.partition("#")[0]) else self.outer

    def repaired(self, keyword: str, message: str) -> Note:
        return Note("repair", self.path, keyword, message)


def places(root: Schema) -> Iterator[Place]:
    """Yields the subschemas, parents first. The caller may change each before its children are looked for.

    What lies under an unknown key is data, unless a reference leads there.
    """
    pending = deque([Place("#", root)] if isinstance(root, dict) else [])
    referring: list[Place] = []
    seen: set[int] = set()
    while pending or referring:
        place = pending.popleft() if pending else target(referring.pop())
        if place is None or id(place.schema) in seen:
            continue
        seen.add(id(place.schema))
        yield place
        if "$ref" in place.schema:
            referring.append(place)
        for steps, child in children(place.schema):
            if steps[0] in _HOLDERS:
                negated = place.negated or steps[0] in ("not", "if")
                pending.append(Place(pointer(steps, place.path), child, place.resource, negated))


def target(place: Place) -> Place | None:
    """Returns the schema object that a `$ref` with a plain pointer leads to."""
    steps = pointed_steps(place.schema.get("$ref"))
    resource = place.resource
    if steps is None or not isinstance(found := value_at(resource.schema, steps), dict):
        return None
    return Place(pointer(steps, resource.path), found, resource, place.negated) if steps else resource
