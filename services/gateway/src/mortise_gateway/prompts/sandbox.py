"""A sandbox for Jinja that bounds a template's time, the size of each value, and the size of all that it holds."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

from jinja2 import Template, TemplateError, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

_T = TypeVar("_T")

# The CPU time of one rendering. A template holds up the gateway, and a long conversation takes it milliseconds.
_MOST_SECONDS = 2
# The length of one text or list. A prompt's own text, with its stand-ins, is shorter than this.
_MOST_ITEMS = 32 * 2**20
# The size of all the texts and lists that a template has made and still holds.
_MOST_HELD_BYTES = 64 * 2**20
_BYTES_BETWEEN_SWEEPS = 4 * 2**20
# Time runs out before a template has made enough shorter ones to matter.
_LEAST_COUNTED_ITEMS = 64
# These take a number for a size.
_PADDERS = frozenset({"center", "indent", "ljust", "rjust", "zfill", "expandtabs", "batch", "slice", "tojson"})
_WIDE_FIELD = re.compile(r"[%:][-+ #<>^.]*\d{8}")


class _Budget:
    """The time and the memory that one rendering may use."""

    def __init__(self) -> None:
        self.deadline = time.thread_time() + _MOST_SECONDS
        self._made: dict[int, Sized] = {}
        self._new_bytes = 0

    def count(self, value: Sized) -> None:
        """Notes a new value. Now and then it drops those that nothing else refers to, and adds up the rest."""
        self._made[id(value)] = value
        self._new_bytes += sys.getsizeof(value)
        if self._new_bytes > _BYTES_BETWEEN_SWEEPS:
            # Two of the references are the dictionary's and the argument's.
            self._made = {key: self._made[key] for key in self._made if sys.getrefcount(self._made[key]) > 2}
            self._new_bytes = 0
            if sum(map(sys.getsizeof, self._made.values())) > _MOST_HELD_BYTES:
                raise TemplateError(f"it holds values of more than {_MOST_HELD_BYTES // 2**20} MiB in all")


_budget: ContextVar[_Budget] = ContextVar("budget")


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **settings: Any) -> None:
        # The optimiser would work constants out before any check.
        super().__init__(optimized=False, **settings)
        self.filters = {name: _bounded(name, each) for name, each in {**self.filters, **filters}.items()}
        self.filters |= {"check_time": _check_time, "check_size": _checked}

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Joins the output of a template, a macro or a block."""
        kept, size = [], 0
        for piece in pieces:
            size += len(piece)
            _require(size)
            kept.append(piece)
        return _checked("".join(kept))

    def bounded_template(self, source: str) -> Template:
        """Compiles a template. Only loops, macros and blocks can run on, so each checks the time as its body starts."""
        tree = _CheckCopies().visit(self.parse(source))
        for node in list(tree.find_all((nodes.For, nodes.Macro, nodes.CallBlock, nodes.Block))):
            node.body.insert(0, nodes.ExprStmt(_filtered(nodes.Const(None), "check_time")).set_lineno(node.lineno))
        tree.set_environment(self)
        return self.from_string(tree)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "*" and (isinstance(left, Sized) or isinstance(right, Sized)):
            _require(_size(left) * _size(right))
        elif operator in ("*", "**") and isinstance(left, int) and isinstance(right, int):
            _require(2**12 * (left.bit_length() * abs(right) if operator == "**" else left.bit_length()))
        elif operator == "%":
            _foresee("format", [left])
        return _checked(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        _foresee(getattr(function, "__name__", ""), [owner, *arguments, *named.values()])
        return _checked(super().call(context, function, *arguments, **named))


def run(template: Template, variables: Mapping[str, object]) -> str:
    token = _budget.set(_Budget())
    try:
        return template.render(variables)
    finally:
        _budget.reset(token)


class _CheckCopies(NodeTransformer):
    """Checks the result of each `~` and each slice, which Jinja does not pass through its sandbox."""

    def visit_Concat(self, node: nodes.Expr) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        return _filtered(node, "check_size").set_lineno(node.lineno)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:  # noqa: N802
        return self.visit_Concat(node) if isinstance(node.arg, nodes.Slice) else self.generic_visit(node)


def _filtered(node: nodes.Expr, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None)


def _bounded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def bounded(*arguments: Any, **named: Any) -> Any:
        _foresee(name, [*arguments, *named.values()])
        return _checked(function(*arguments, **named))

    return bounded


def _foresee(name: str, arguments: Sequence[Any]) -> None:
    """Refuses a call whose result would be too large, before it is made."""
    if name in _PADDERS:
        _require(max((each for each in arguments[1:] if isinstance(each, int)), default=0) * 2**10)
    elif name == "replace" and len(texts := [each for each in arguments if isinstance(each, str)]) == 3:
        _require(texts[0].count(texts[1]) * len(texts[2]))
    elif name == "join":
        sized = [each for each in arguments if isinstance(each, str | list | tuple | range)]
        _require(sum(map(_size, sized)) + (len(sized[0]) * len(sized[1]) if len(sized) > 1 else 0))
    elif name == "format" and any(isinstance(each, str) and _WIDE_FIELD.search(each) for each in arguments[:1]):
        _require(_MOST_ITEMS + 1)


def _size(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(8 + (len(item) if isinstance(item, str) else 0) for item in value)
    if isinstance(value, str):
        return len(value)
    return value if isinstance(value, int) else 0


def _checked(value: _T) -> _T:
    if isinstance(value, str | list) and len(value) >= _LEAST_COUNTED_ITEMS:
        _require(len(value) if isinstance(value, str) else 8 * len(value))
        _budget.get().count(value)
    return value


def _require(size: int) -> None:
    if size > _MOST_ITEMS:
        raise TemplateError(f"it makes a value of more than {_MOST_ITEMS // 2**20} MiB")


def _check_time(_: None) -> None:
    if time.thread_time() > _budget.get().deadline:
        raise TemplateError(f"it ran for more than {_MOST_SECONDS} seconds")
