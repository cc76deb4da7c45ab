"""Reads a pattern into the strings that it matches, for a schema, a regex constraint or a grammar's terminal.

Anchors and look-ahead become intersections. Word boundaries, look-behind, back-references and assertions inside a
repeat do not: the language is then wider than the pattern. A schema leaves the rest to its validator, and a regex or a
grammar is refused.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from mortise_grammar.regular import classes, ranges
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.classes import PatternError
from mortise_grammar.regular.expressions import Expr
from mortise_grammar.regular.pattern_tokens import PatternToken, tokenize

LONGEST_PATTERN = 2**18

_MOST_COUNT_DIGITS = 9
_REFUSED_GROUPS = {"(?>": "atomic groups", "(?(": "conditional groups"}
_SOME_TEXT = rx.repeat(rx.ANY_CHAR, 1)


class Pattern(NamedTuple):
    language: Expr
    # The first construct that makes the language wider than the pattern, in the plural, such as "back-references".
    widened_by: str | None = None

    @property
    def exact(self) -> bool:
        return self.widened_by is None


@dataclass
class _Group:
    """Alternatives that hold an assertion. Those that hold none are expressions at once."""

    options: list[list["_Piece"]]
    looks_ahead: Literal["?=", "?!"] | None = None


_Piece: TypeAlias = Expr | _Group | Literal["^", "$"]


class _Rest(NamedTuple):
    """What the rest of the string must match, if it is the whole string and if it is not."""

    at_start: Expr
    later: Expr


@lru_cache(maxsize=1024)
def search_pattern(source: str) -> Pattern:
    """Returns the strings in which the pattern is found, as for a schema. One that cannot be read allows them all."""
    try:
        parser = _Parser(source, search=True)
        rest = _before(parser.parse(), _Rest(rx.ANY_TEXT, rx.ANY_TEXT))
    except PatternError:
        return Pattern(rx.ANY_TEXT, "unknown constructs")
    if rest.at_start is not rest.later:
        language = rx.either(rest.at_start, rx.concat(_SOME_TEXT, rest.later))
    else:
        # A pattern that can match no characters at the end, such as `a*`, is found in every string.
        language = rx.ANY_TEXT if rest.later.nullable else rx.concat(rx.ANY_TEXT, rest.later)
    return Pattern(language, next(iter(parser.widenings), None))


@lru_cache(maxsize=1024)
def whole(source: str) -> Expr:
    """Returns the full matches of one of our own patterns, which are short and come again."""
    return full_match(source)


def full_match(source: str, flags: str = "", *, terminal: bool = False) -> Expr:
    """Returns exactly the strings that the pattern matches from end to end, or raises `PatternError`.

    A grammar's `terminal` is matched with text after it, so it can have no look-ahead and no lazy repeat.
    """
    if len(source) > LONGEST_PATTERN:
        raise PatternError(f"it is over the limit of {LONGEST_PATTERN:,} characters")
    parser = _Parser(source, flags, search=False, terminal=terminal)
    language = _before(parser.parse(), _Rest(rx.EMPTY, rx.EMPTY)).at_start
    if parser.widenings:
        raise PatternError(f"{parser.widenings[0]} are not supported")
    return bounded(language)


def bounded(expr: Expr) -> Expr:
    """Returns the expression, unless a part of it demands too much text, however optional that part is."""
    if any(part.shortest > rx.LONGEST_MINIMUM and part is not rx.NOTHING for part in rx.subexpressions(expr)):
        raise PatternError(f"a part of it has a shortest match over the limit of {rx.LONGEST_MINIMUM:,} characters")
    return expr


def _before(piece: _Piece, rest: _Rest) -> _Rest:
    """Puts the piece in front of the rest. Assertions look forwards, so a pattern is worked through from its end."""
    if isinstance(piece, Expr):
        later = rx.concat(piece, rest.later)
        if rest.at_start is rest.later or not piece.nullable:
            return _Rest(later, later)
        return _Rest(rx.either(rest.at_start, rx.concat(rx.both(piece, _SOME_TEXT), rest.later)), later)
    if piece == "^":
        return _Rest(rest.at_start, rx.NOTHING)
    if piece == "$":
        return _Rest(*map(rx.if_nullable, rest))
    outcomes = []
    for option in piece.options:
        outcome = _Rest(rx.ANY_TEXT, rx.ANY_TEXT) if piece.looks_ahead else rest
        for inner in reversed(option):
            outcome = _before(inner, outcome)
        outcomes.append(outcome)
    found = [rx.choice(exprs) for exprs in zip(*outcomes, strict=True)]
    if piece.looks_ahead:
        wanted = found if piece.looks_ahead == "?=" else map(rx.without, found)
        found = [rx.both(*pair) for pair in zip(rest, wanted, strict=True)]
    return _Rest(*found)


def _without_assertions(piece: _Piece) -> Expr:
    if isinstance(piece, _Group) and not piece.looks_ahead:
        return rx.choice(rx.concat(*map(_without_assertions, option)) for option in piece.options)
    return piece if isinstance(piece, Expr) else rx.EMPTY


class _Parser:
    def __init__(self, source: str, flags: str = "", *, search: bool, terminal: bool = False) -> None:
        self.widenings: list[str] = []
        self._terminal = terminal
        self._pending = [token for token in tokenize(source, flags) if token.kind != "flags"][::-1]
        # No text can come before the next token.
        self._at_start = not search

    def parse(self, opening: PatternToken | None = None) -> _Piece:
        """Reads up to and including the bracket that closes the `opening`, or to the end."""
        options: list[list[_Piece]] = [[]]
        at_start = self._at_start
        while self._pending and self._pending[-1].kind != "close":
            if (token := self._pending.pop()).kind == "bar":
                options.append([])
                self._at_start = at_start
                continue
            *pieces, last = self._atoms(token)
            options[-1] += [*pieces, self._repeated(last)]
            self._at_start &= token.kind == "anchor"
        closing = self._pending.pop() if self._pending else None
        if opening and not closing:
            raise PatternError(f"missing ), unterminated subpattern at position {opening.offset}")
        if closing and not opening:
            raise PatternError(f"unbalanced parenthesis at position {closing.offset}")
        if all(isinstance(piece, Expr) for option in options for piece in option):
            return _without_assertions(_Group(options))
        return _Group([_joined(option) for option in options])

    def _atoms(self, token: PatternToken) -> list[_Piece]:
        """Returns one piece, or one for each character of a run of text."""
        match token.kind:
            case "text":
                return [_one_of(ranges.of(character), token) for character in token.text]
            case "escape":
                return [_one_of(classes.item_ranges(token.text), token)]
            case "class":
                body = token.text[1:-1]
                return [_one_of(classes.bracket_ranges(body.removeprefix("^")), token, negated=body[0] == "^")]
            case "dot":
                return [rx.chars(classes.DOT)]
            case "anchor":
                return [self._anchor(token)]
            case "open":
                return [self._group(token)]
            case "boundary":
                return [self._widened(rx.EMPTY, r"word boundaries (\b, \B)")]
            case "reference":
                return [self._widened(rx.ANY_TEXT, "back-references")]
            case "repeat":
                raise PatternError(f"nothing to repeat at position {token.offset}")
        causes = {"[": "unterminated character set", "(": "unknown extension"}
        raise PatternError(f"{causes.get(token.text[0], 'bad escape')} at position {token.offset}")

    def _anchor(self, token: PatternToken) -> _Piece:
        if "m" in token.flags and token.text == "$":
            return _Group([["$"], [rx.text("\n")]], "?=")
        if "m" in token.flags and token.text == "^" and not self._at_start:
            return self._widened(rx.EMPTY, "multi-line anchors after the start")
        return "^" if token.text in ("^", r"\A") else "$"

    def _group(self, opening: PatternToken) -> _Piece:
        if refused := _REFUSED_GROUPS.get(opening.text[:3]):
            raise PatternError(f"{refused} are not supported")
        widenings = len(self.widenings)
        inner = self.parse(opening)
        if opening.text in ("(?<=", "(?<!"):
            return self._widened(rx.EMPTY, "look-behind assertions")
        if opening.text not in ("(?=", "(?!"):
            return inner
        if self._terminal:
            raise PatternError("look-ahead is not supported in a terminal")
        if opening.text == "(?=":
            return _Group([[inner]], "?=")
        # To forbid too much would narrow the language.
        return rx.EMPTY if len(self.widenings) > widenings else _Group([[inner]], "?!")

    def _repeated(self, piece: _Piece) -> _Piece:
        if not self._pending or self._pending[-1].kind != "repeat":
            return piece
        low, high = self._counts(self._pending.pop())
        if isinstance(piece, Expr):
            return rx.repeat(piece, low, high)
        if high == 1:
            return piece if low else _Group([[piece], []])
        return self._widened(rx.repeat(_without_assertions(piece), low, high), "anchors and look-ahead inside a repeat")

    def _counts(self, token: PatternToken) -> tuple[int, int | None]:
        if token.text[1:].endswith("+"):
            raise PatternError("possessive repeats are not supported")
        if token.text[1:].endswith("?") and self._terminal:
            raise PatternError("lazy repeats (*?, +?) are not supported in a terminal: exclude what ends it instead")
        if token.text[0] in rx.REPEAT_SIGNS:
            return rx.REPEAT_SIGNS[token.text[0]]
        numbers = token.text.strip("{}?").split(",")
        if any(len(number) > _MOST_COUNT_DIGITS for number in numbers):
            raise PatternError(f"the count at position {token.offset} is too large")
        low, high = int(numbers[0]), int(numbers[-1]) if numbers[-1] else None
        if high is not None and high < low:
            raise PatternError(f"the repeat at position {token.offset} counts backwards")
        return low, high

    def _widened(self, expr: Expr, construct: str) -> Expr:
        self.widenings.append(construct)
        return expr


def _one_of(members: ranges.Ranges, token: PatternToken, *, negated: bool = False) -> Expr:
    return rx.char_class(classes.in_either_case(members) if "i" in token.flags else members, negated=negated)


def _joined(pieces: list[_Piece]) -> list[_Piece]:
    """Joins neighbouring expressions in one step, as joining them one by one takes quadratic time."""
    joined: list[_Piece] = []
    run: list[Expr] = []
    for piece in pieces:
        if isinstance(piece, Expr):
            run.append(piece)
        else:
            joined += [rx.concat(*run), piece]
            run = []
    return [piece for piece in (*joined, rx.concat(*run)) if piece is not rx.EMPTY]
