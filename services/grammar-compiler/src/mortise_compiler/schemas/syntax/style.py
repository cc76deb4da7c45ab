"""Punctuation, whitespace, and the spelling of strings and constants."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from mortise_compiler.schemas.logic.shapes import Scalar
from mortise_compiler.schemas.syntax.strings import in_apostrophes, without_text
from mortise_grammar import exact_json
from mortise_grammar.constraint import Notation, Spacing
from mortise_grammar.notation import split_at
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.patterns import whole
from mortise_grammar.regular.symbols import Control, Rule, control, lexeme, new_rule

# Flexible whitespace has room for four spaces at each level of nesting, for at least and at most so many levels.
# Each space is a state of the index at every place that can be indented, so a flat schema should not pay for them all.
_SPACES_PER_LEVEL, _FEWEST_LEVELS, MOST_LEVELS = 4, 8, 32


@dataclass(frozen=True)
class Style:
    comma: rx.Expr
    colon: rx.Expr
    # What may follow an opening bracket, or come before a closing one.
    gap: rx.Expr
    notation: Notation
    # The ids of the notation's markers.
    controls: Mapping[str, int]
    # The part of a gap that `make_room` sets, once the depth of the schema is known.
    indentation: Rule

    @classmethod
    def of(cls, spacing: Spacing, notation: Notation, controls: Mapping[str, int]) -> "Style":
        spacing = "compact" if notation.kind == "gemma" else spacing
        indentation = new_rule()
        loose = rx.either(rx.text(" "), rx.concat(rx.text("\n"), indentation))
        gap = rx.optional(loose) if spacing == "flexible" else rx.EMPTY
        space = rx.text(" " if spacing == "fixed" else "")
        comma = rx.concat(rx.text(","), space, gap)
        colon = whole(": ?") if spacing == "flexible" else rx.concat(rx.text(":"), space)
        markers = {marker: controls[marker] for marker in notation.markers if marker in controls}
        return cls(lexeme(comma), lexeme(colon), gap, notation, markers, indentation)

    def make_room(self, levels: int) -> None:
        self.indentation.body = whole(rf"[ \t]{{0,{_SPACES_PER_LEVEL * max(levels, _FEWEST_LEVELS)}}}")

    def enclosed(self, brackets: str, members: rx.Expr, *, may_be_empty: bool) -> rx.Expr:
        opening, closing = map(rx.text, brackets)
        filled = rx.concat(members, lexeme(rx.concat(self.gap, closing)))
        if may_be_empty and self.gap is rx.EMPTY:
            filled = rx.concat(rx.optional(members), lexeme(closing))
        elif may_be_empty:
            filled = rx.either(filled, lexeme(closing))
        return rx.concat(lexeme(rx.concat(opening, self.gap)), filled)

    def tagged(self, before: str, content: rx.Expr = rx.EMPTY, after: str = "") -> rx.Expr:
        """Returns the content between two texts. Only a control token starts a new lexeme, as nothing else ends one."""
        controls = self.controls

        def pieces(text: str) -> list[rx.Expr]:
            return [control(controls[part]) if part in controls else rx.text(part) for part in split_at(controls, text)]

        runs = groupby([*pieces(before), content, *pieces(after)], lambda part: isinstance(part, Control))
        return rx.concat(*(rx.concat(*run) if are_controls else lexeme(rx.concat(*run)) for are_controls, run in runs))

    def string(self, values: rx.Expr) -> rx.Expr:
        if quote := self.notation.quote:
            return self.tagged(quote, without_text(values, quote), quote)
        single = lexeme(in_apostrophes(values)) if self.notation.apostrophes else rx.NOTHING
        return rx.either(lexeme(values, quoted=True), single)

    def constants(self, values: list[Scalar], spellings: Iterable[rx.Expr] = ()) -> rx.Expr:
        """Returns a choice of the values. `spellings` are further ways to write them in JSON."""
        strings = rx.choice(rx.text(value) for value in values if isinstance(value, str))
        if self.notation.quote:
            others = [self._constant(value) for value in values if not isinstance(value, str)]
            return rx.either(lexeme(rx.choice(others)), self.string(strings))
        single = in_apostrophes(strings) if self.notation.apostrophes else rx.NOTHING
        return lexeme(rx.choice([*map(self._constant, values), *spellings, single]))

    def _constant(self, value: Scalar) -> rx.Expr:
        written = rx.text(exact_json.dumps(value, ensure_ascii=False))
        if self.notation.words != "json" and (value is None or isinstance(value, bool)):
            return rx.either(rx.text(repr(value)), written if self.notation.words == "either" else rx.NOTHING)
        if type(value) is float and value.is_integer() and abs(value) < exact_json.WHOLE_FLOATS:
            return rx.either(written, rx.text(str(int(value))))
        return written


def other_spellings(listed: list[Scalar]) -> Iterator[rx.Expr]:
    """Yields the spellings of listed values that a model may choose beside the shortest one.

    Those are strings with `\\u` escapes, and integers with a point where the model would be led from `1.0` to `1.5`.
    """
    fractions = {int(value) for value in listed if isinstance(value, float) and value % 1}
    for value in listed:
        if isinstance(value, str) and not value.isascii():
            yield rx.text(json.dumps(value))
        elif type(value) is int and value in fractions:
            yield rx.text(f"{value}.0")
