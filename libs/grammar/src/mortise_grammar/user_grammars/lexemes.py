"""Chooses a grammar's lexemes so that llguidance's greedy lexer reads it right.

That lexer ends a lexeme only when no candidate can take the next byte, and never goes back: under `/[a-z]+/ "x"` it
rejects `abx`. Long lexemes make fast masks, so we start with the longest, and split only those that can run over the
end of a lexeme into what should follow it. Single characters cannot, so this ends.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache

from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.expressions import (
    Chain,
    Character,
    Choice,
    Expression,
    Lexeme,
    Literal,
    Loop,
    Rule,
    as_lexemes,
    substitute,
    to_lark,
    to_regex,
)

# Two lexemes that take more than this to compare are left as they are.
_MOST_POSITIONS = 50_000


def with_safe_lexemes(bodies: dict[str, Expression]) -> dict[str, Expression]:
    """The first rule is the start."""
    texts: dict[str, Expression] = {}

    def lexeme(text: Expression) -> Lexeme:
        found = Lexeme(to_regex(text))
        texts[found.regex] = text
        return found

    def split(leaf: Expression) -> Expression:
        if not isinstance(leaf, Lexeme) or leaf.regex not in greedy:
            return leaf
        match text := texts[leaf.regex]:
            case Chain(parts) | Choice(parts):
                return type(text)(tuple(map(lexeme, parts)))
            case Loop(part, least, most):
                return Loop(lexeme(part), least, most)
            case Literal(characters):
                return Chain(tuple(lexeme(Literal(character)) for character in characters))
        return leaf

    shape = cache(lambda regex: _Positions({"": texts[regex]}))
    compare = cache(lambda ended, other: _compare(shape(ended), shape(other)))
    bodies = {name: as_lexemes(body, lexeme) for name, body in bodies.items()}
    while True:
        grammar = _Positions(bodies)
        regexes = [leaf.regex for leaf in grammar.leaves if isinstance(leaf, Lexeme)]
        openings = [shape(regex).opening for regex in regexes]
        after = [_union(openings, follow) for follow in grammar.follow]
        greedy: set[str] = set()
        # The sets of lexemes that the lexer may have to choose among at one time.
        rivals = [0] * len(regexes)
        pending = [(grammar.first, grammar.first), *((follow, follow) for follow in grammar.follow)]
        while pending:
            ones, others = pending.pop()
            for one in _members(ones):
                new, rivals[one] = others & ~rivals[one], rivals[one] | others
                for other in _members(new):
                    if openings[one] & openings[other] and after[one]:
                        tie, overrun = compare(regexes[one], regexes[other])
                        if tie:
                            pending.append((grammar.follow[one], grammar.follow[other]))
                        if overrun & after[one]:
                            greedy.add(regexes[other])
        if not greedy:
            return bodies
        bodies = {name: substitute(body, split) for name, body in bodies.items()}


class _Positions:
    """Glushkov's construction: which leaves can come first, last, and after each other, as bit sets.

    Counts and the nesting of rules are forgotten, which can only make us split more than is needed.
    """

    def __init__(self, bodies: dict[str, Expression]) -> None:
        self._rules: dict[str, tuple[bool, int, int]] = dict.fromkeys(bodies, (False, 0, 0))
        while True:
            self.leaves: list[Expression] = []
            self.follow: list[int] = []
            self._links: list[tuple[int, int]] = []
            before = dict(self._rules)
            for name, body in bodies.items():
                self._rules[name] = self._visit(body)
            if before == self._rules or not any(before):  # a lone unnamed rule needs one pass
                break
        for lasts, firsts in self._links:
            for position in _members(lasts):
                self.follow[position] |= firsts
        _, self.first, self.last = next(iter(self._rules.values()))

    @property
    def opening(self) -> int:
        return _union([_first_bytes(self.leaves[position]) for position in _members(self.first)], -1)

    def moves(self, candidates: int) -> dict[int, int]:
        """For each byte, the candidates that take it."""
        moves: dict[int, int] = defaultdict(int)
        for position in _members(candidates):
            for byte in _members(_first_bytes(self.leaves[position])):
                moves[byte] |= 1 << position
        return moves

    def _visit(self, expression: Expression) -> tuple[bool, int, int]:
        match expression:
            case Rule(name):
                return self._rules[name]
            case Literal(text) if len(text) != 1:
                return self._visit(Chain(tuple(map(Literal, text))))
            case Chain(parts):
                empty, first, last = True, 0, 0
                for skippable, firsts, lasts in map(self._visit, parts):
                    self._links.append((last, firsts))
                    first |= firsts if empty else 0
                    last = lasts | (last if skippable else 0)
                    empty &= skippable
                return empty, first, last
            case Choice(parts):
                empty, first, last = False, 0, 0
                for skippable, firsts, lasts in map(self._visit, parts):
                    empty, first, last = empty or skippable, first | firsts, last | lasts
                return empty, first, last
            case Loop(part, least, most):
                empty, first, last = self._visit(part)
                if most != 1:
                    self._links.append((last, first))
                return empty or not least, first, last
        self.leaves.append(expression)
        self.follow.append(0)
        position = 1 << (len(self.leaves) - 1)
        return isinstance(expression, Lexeme) and _matches_empty(expression), position, position


def _compare(one: _Positions, other: _Positions) -> tuple[bool, int]:
    """Whether they can match the same text, and the bytes with which `other` can go on where `one` has matched."""
    tie, overrun = False, 0
    states = [(one.first, other.first)]
    seen: set[tuple[int, int]] = set()
    visited = 0
    while states and visited < _MOST_POSITIONS:
        ours, theirs = states.pop()
        visited += ours.bit_count() + theirs.bit_count()
        their_moves = other.moves(theirs)
        for pair in {
            (taken, their_moves[byte]) for byte, taken in one.moves(ours).items() if byte in their_moves
        } - seen:
            seen.add(pair)
            states.append((_union(one.follow, pair[0]), next_ones := _union(other.follow, pair[1])))
            if pair[0] & one.last:
                tie = tie or bool(pair[1] & other.last)
                for position in _members(next_ones):
                    overrun |= _first_bytes(other.leaves[position])
    return tie, overrun


@lru_cache(4096)
def _first_bytes(leaf: Expression) -> int:
    """Characters are told apart by their first byte alone, which again errs towards splitting."""
    if isinstance(leaf, Character):
        return sum(1 << byte for byte in ByteParser(f"start: {to_lark(leaf)}").allowed())
    assert isinstance(leaf, Literal)
    return 1 << leaf.text.encode()[0]


@lru_cache(4096)
def _matches_empty(lexeme: Lexeme) -> bool:
    return ByteParser(f"start: {to_lark(lexeme)}").completed_by(b"")


def _members(bits: int) -> Iterator[int]:
    while bits:
        yield (lowest := bits & -bits).bit_length() - 1
        bits ^= lowest


def _union(sets: list[int], chosen: int) -> int:
    union = 0
    for position in _members(chosen & ((1 << len(sets)) - 1)):
        union |= sets[position]
    return union
