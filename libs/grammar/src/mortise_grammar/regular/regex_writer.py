"""Writes an expression, or a whole grammar that is regular, in the regex syntax of llguidance and outlines-core."""

import re
from functools import lru_cache
from typing import NamedTuple

from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular import ranges
from mortise_grammar.regular.automata import flattened
from mortise_grammar.regular.json_strings import quoted
from mortise_grammar.regular.symbols import Arrangement, Lexeme, Rule, Written

# A regex spells out each use of a rule. Past this size, rules are much quicker to compile.
MAX_REGEX_LENGTH = 100_000
# The regex parser of both engines nests 250 levels, and a group takes up to four.
_MAX_GROUP_DEPTH = 50
_MAX_WALK_DEPTH = 200
_SIGNS = {counts: sign for sign, counts in rx.REPEAT_SIGNS.items()}
_NEEDS_ESCAPE = re.compile(r"[^ -~]|[\\.+*?()|\[\]{}^$/]")
_NEEDS_ESCAPE_IN_CLASS = re.compile(r"[^ -~]|[\\\[\]^/&~-]")


class _NoRegexError(Exception):
    pass


class _Regex(NamedTuple):
    text: str
    shortest: float
    # Roughly how many states its automaton has.
    states: int
    depth: int = 0


class RegexWriter:
    def __init__(self, max_length: float = MAX_REGEX_LENGTH) -> None:
        self._max_length = max_length
        self._done: dict[rx.Expr, _Regex | None] = {}

    def write(self, expr: rx.Expr) -> str | None:
        """Returns the regex, or None if it is recursive, too large, too deep, or an intersection that stays one."""
        try:
            return self._write(expr, 0).text
        except _NoRegexError:
            return None

    def _write(self, expr: rx.Expr, level: int) -> _Regex:
        if expr not in self._done and level <= _MAX_WALK_DEPTH:
            self._done[expr] = None
            written = self._spell(expr, level + 1)
            if (
                len(written.text) <= self._max_length
                and written.depth <= _MAX_GROUP_DEPTH
                and written.shortest <= rx.LONGEST_MINIMUM
            ):
                self._done[expr] = written
        if (found := self._done.get(expr)) is None:
            raise _NoRegexError
        return found

    def _spell(self, expr: rx.Expr, level: int) -> _Regex:
        """Writes one node, in a form that can stand in a sequence as it is."""
        match expr:
            case rx.Text() | rx.Chars():
                return _Regex(atom(expr), expr.shortest, int(expr.longest))
            case rx.Concat() | rx.Choice():
                return self._joined(expr, level)
            case rx.Repeat():
                text, shortest, states, depth = self._write(expr.part, level)
                if not isinstance(expr.part, rx.Chars | rx.Choice) and len(text) > 1:
                    text, depth = f"(?:{text})", depth + 1
                return _Regex(
                    text + quantifier(expr), shortest * expr.low, states * (expr.high or expr.low or 1), depth
                )
            case Rule():
                return self._write(expr.body, level)
            case Lexeme() if content := flattened(expr.content):
                return self._write(quoted(content) if expr.quoted else content, level)
            case Written():
                return _Regex(expr.regex, 0, 0)
            case Arrangement() if orders := expr.spelled_out():
                written = self._write(orders, level)
                if len(written.text) <= expr.max_regex_length and written.states <= expr.max_regex_states:
                    return written
        raise _NoRegexError

    def _joined(self, expr: rx.Expr, level: int) -> _Regex:
        parts, length = [], 0
        for part in rx.operands(expr):
            parts.append(self._write(part, level))
            length += len(parts[-1].text)
            if length > self._max_length:
                raise _NoRegexError
        texts, shortest, states, depths = zip(*parts, strict=True)
        if isinstance(expr, rx.Choice):
            return _Regex(f"(?:{'|'.join(texts)})", min(shortest), sum(states), max(depths) + 1)
        return _Regex("".join(texts), sum(shortest), sum(states), max(depths))


def atom(expr: rx.Text | rx.Chars) -> str:
    return _NEEDS_ESCAPE.sub(_escape, expr.text) if isinstance(expr, rx.Text) else _char_class(expr.ranges)


def quantifier(expr: rx.Repeat) -> str:
    return _SIGNS.get((expr.low, expr.high)) or f"{{{expr.low},{'' if expr.high is None else expr.high}}}"


@lru_cache(maxsize=1024)
def _char_class(members: ranges.Ranges) -> str:
    others = ranges.complement(members)
    negated = 0 < len(others) < len(members)
    spans = (
        (chr(first), chr(last)) if first < last else (chr(first),) for first, last in (others if negated else members)
    )
    body = "".join("-".join(_NEEDS_ESCAPE_IN_CLASS.sub(_escape, end) for end in span) for span in spans)
    return f"[^{body}]" if negated else f"[{body}]"


def _escape(found: re.Match[str]) -> str:
    point = ord(found[0])
    if 0x20 <= point < 0x7F and found[0] != "/":
        return "\\" + found[0]
    return f"\\x{point:02X}" if point < 0x80 else f"\\x{{{point:X}}}"
