"""What a reply must look like, as a small tree that knows nothing of dialects, tool formats or tokens.

The gateway builds it, the compiler lowers it. A leaf that holds something a client wrote carries its `origin`, the
request field that an error must name. An encoded constraint has a slot number in its place, so the same constraint is
compiled once under any field. Schemas keep their key order, which decides the order of the reply's keys.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, get_args

from mortise_common.errors import InvalidConstraintError
from mortise_grammar import exact_json

Schema: TypeAlias = dict[str, Any] | bool
# The values of the `whitespace` option, and `compact`, which has no whitespace at all.
Spacing: TypeAlias = Literal["fixed", "flexible", "compact"]
# The values of the `key_order` option.
KeyOrder: TypeAlias = Literal["required", "schema", "any"]
# Not a keyword of JSON Schema, but listed with those that are left to the validator where the model chooses an object's
# keys: no mask can keep them from repeating.
UNIQUE_KEYS = "uniqueKeys"


class UnsatisfiableError(InvalidConstraintError):
    """A schema is well formed, but no value satisfies it."""


@dataclass(frozen=True)
class Notation:
    """How a call's arguments are written.

    `python` is `a="x", b=True`, with no brackets around it. `gemma` is JSON without spaces, whose keys are bare and
    whose strings stand unescaped between two `quote`s. In `tags`, each member is `before_key`, its key, `after_key`,
    its value and `after_value`. A string then has no quotes or escapes, and any other value is JSON.
    """

    kind: Literal["json", "python", "tags", "gemma"]
    before_key: str = ""
    after_key: str = ""
    after_value: str = ""
    separator: str = ""
    # Where tags name a value's type: what stands in place of `after_key` if that is not a string.
    after_other_keys: tuple[str, ...] = ()
    # What may stand where there are no arguments.
    blank: str = ""
    quote: str = ""
    # How true, false and null are spelled.
    words: Literal["json", "python", "either"] = "json"
    # A string may also stand in single quotes.
    apostrophes: bool = False
    # The model has learnt to write keys in the order of the alphabet, and not in the schema's.
    sorts_keys: bool = False
    # The parts of all these texts that are control tokens.
    markers: tuple[str, ...] = ()

    @property
    def end_of_raw(self) -> str:
        """Returns the text that ends a string without escapes, and so cannot be in one. Empty if there are none."""
        return self.quote or self.after_value.rstrip() or self.after_value


JSON = Notation("json")
PYTHON = Notation("python", words="python")
TAGS = Notation("tags", "<parameter=", ">\n", "\n</parameter>\n")


@dataclass(frozen=True)
class Text:
    """Exactly this text, in ordinary tokens."""

    text: str


@dataclass(frozen=True)
class Marker:
    """A format's markup, such as `<tool_call>`: the control token of that name if there is one, otherwise text."""

    text: str


@dataclass(frozen=True)
class Json:
    """One JSON value that fits the schema, with no whitespace around it. `object_only` also makes it an object."""

    schema: Schema
    origin: str
    object_only: bool = False
    notation: Notation = JSON


@dataclass(frozen=True)
class Regex:
    """Text that the pattern matches from end to end. With a `notation`, it is written as a string argument's value."""

    pattern: str
    origin: str
    notation: Notation | None = None


@dataclass(frozen=True)
class Grammar:
    """Text in the language of a context-free grammar, written in Lark or GBNF. `notation` is as for a `Regex`."""

    definition: str
    origin: str
    notation: Notation | None = None
    # The text of each token that GBNF names by its number, as in `<[198]>`. A token that ends the reply has none.
    tokens: dict[str, str] = field(default_factory=dict, hash=False)
    # Those of the named tokens that may be written as control tokens, by their text.
    markers: list[str] = field(default_factory=list, hash=False)


@dataclass(frozen=True)
class Until:
    """Any text that has none of the stops in it. It is the last of a reply, or comes right before a text or marker."""

    stops: list[str] = field(hash=False)


@dataclass(frozen=True)
class Sequence:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Either:
    options: tuple["Node", ...]


@dataclass(frozen=True)
class Repeat:
    """The part any number of times, none included."""

    part: "Node"


@dataclass(frozen=True)
class FreeText:
    """Any text up to the first `marker`, whether that comes as a control token or is spelled out; then `then`.

    The reply may also end before any marker. Without `then`, the marker cannot be written at all. Only as the root.
    """

    marker: str
    then: "Node | None" = None
    # Text that must stand right before the marker for it to count.
    lead: str = ""
    # More markers, each with what follows it. The first that is written decides.
    others: tuple["FreeText", ...] = ()


@dataclass(frozen=True)
class Reply:
    """Calls to tools, or else one of the other two where it is given. Only as the root.

    Any other root but a `FreeText` is an answer alone.
    """

    calls: "Node"
    # What the client's own constraint allows. It can be closed on budget, which calls never are.
    answer: "Node | None" = None
    # Text that is neither, such as a free reply that does not begin like a call.
    other: "Node | None" = None


# What a client wrote.
Leaf: TypeAlias = Json | Regex | Grammar
Node: TypeAlias = Text | Marker | Until | Leaf | Sequence | Either | Repeat | FreeText | Reply
_NODE_TYPES: dict[str, type[Node]] = {kind.__name__: kind for kind in get_args(Node)}
_CHILD_FIELDS = ("parts", "options", "part", "then", "calls", "answer", "other", "others")


@dataclass(frozen=True)
class Constraint:
    root: Node
    whitespace: Spacing = "fixed"
    extra_keys: bool = False
    key_order: KeyOrder = "required"

    @cached_property
    def slots(self) -> list[Leaf]:
        """The leaves by slot number. One that stands in the tree twice, as a tool's arguments can, has one slot."""
        return list({node.origin: node for node in walk(self.root) if isinstance(node, Leaf)}.values())

    def encode(self) -> bytes:
        """Returns bytes that are equal for constraints that differ at most in their origins, so they can be hashed."""
        slots = {leaf.origin: slot for slot, leaf in enumerate(self.slots)}
        parts = [_flatten(self.root, slots), self.whitespace, self.extra_keys, self.key_order]
        return exact_json.encode(parts)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Returns the constraint with each leaf's slot number, in digits, as its origin."""
        root, *options = json.loads(data, parse_float=exact_json.number)
        return cls(_restore(root), *options)


def sequence(*parts: Node) -> Node:
    return parts[0] if len(parts) == 1 else Sequence(parts)


def either(*options: Node) -> Node:
    return options[0] if len(options) == 1 else Either(options)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for name in _CHILD_FIELDS:
        value = getattr(node, name, None)
        for child in filter(None, value if isinstance(value, tuple) else [value]):
            yield from walk(child)


def with_grammars(node: Node, change: Callable[[Grammar], Grammar]) -> Node:
    """Returns the tree with each grammar changed."""
    if isinstance(node, Grammar):
        return change(node)
    return replace(node, **_map_children(vars(node), lambda child: with_grammars(child, change)))


def _map_children(fields: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns those of a node's fields that hold children, with each child changed."""
    return {
        name: tuple(map(change, value)) if isinstance(value, tuple | list) else change(value)
        for name, value in fields.items()
        if name in _CHILD_FIELDS and value is not None
    }


def _flatten(node: Node, slots: dict[str, int]) -> dict[str, Any]:
    flat = {"node": type(node).__name__} | vars(node) | _map_children(vars(node), lambda child: _flatten(child, slots))
    if isinstance(node, Leaf):
        flat |= {"origin": str(slots[node.origin]), "notation": node.notation and vars(node.notation)}
    return flat


def _restore(flat: dict[str, Any]) -> Node:
    kind = _NODE_TYPES[flat.pop("node")]
    flat |= _map_children(flat, _restore)
    if notation := flat.get("notation"):
        parts: dict[str, Any] = {name: tuple(part) if type(part) is list else part for name, part in notation.items()}
        flat["notation"] = Notation(**parts)
    return kind(**flat)
