"""How each notation writes the members of an object."""

from abc import ABC, abstractmethod

from mortise_compiler.schemas.logic.solver import string_language
from mortise_compiler.schemas.logic.terms import Term
from mortise_compiler.schemas.syntax.context import Context
from mortise_compiler.schemas.syntax.strings import without_text
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular import ranges
from mortise_grammar.regular.automata import is_empty
from mortise_grammar.regular.patterns import whole
from mortise_grammar.regular.symbols import lexeme
from mortise_grammar.validation.document import SchemaError


class Members(ABC):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._style = context.style
        self.separator = context.style.comma

    @abstractmethod
    def _pair(self, keys: rx.Expr, value: rx.Expr) -> rx.Expr: ...

    def member(self, key: str, term: Term) -> rx.Expr:
        return self._pair(rx.text(key), self._context.value(term))

    def other_member(self, keys: rx.Expr, term: Term) -> rx.Expr:
        """Returns a member with a key of the model's choice."""
        return rx.NOTHING if is_empty(keys) else self._pair(keys, self._context.value(term))


class JsonMembers(Members):
    def _pair(self, keys: rx.Expr, value: rx.Expr) -> rx.Expr:
        return rx.concat(self._style.string(keys), self._style.colon, value)


class BareMembers(Members):
    """Members whose keys have no quotes, and end at a `sign`: Python's `=`, or Gemma's `:`."""

    def __init__(self, context: Context, sign: str, closer: str) -> None:
        super().__init__(context)
        self._sign = sign
        self._closer = closer

    def member(self, key: str, term: Term) -> rx.Expr:
        member = super().member(key, term)
        if member is not rx.NOTHING and (self._sign in key or key.startswith(self._closer) or key != key.strip()):
            raise _unwritable(key)
        return member

    def other_member(self, keys: rx.Expr, term: Term) -> rx.Expr:
        return super().other_member(rx.both(keys, whole(rf"[^\s\x00-\x1f\x85{self._sign},()\[\]{{}}\"']+")), term)

    def _pair(self, keys: rx.Expr, value: rx.Expr) -> rx.Expr:
        return rx.concat(lexeme(rx.concat(keys, rx.text(self._sign))), value)


class TagMembers(Members):
    def __init__(self, context: Context, raw_keys: frozenset[str]) -> None:
        super().__init__(context)
        self._notation = context.style.notation
        self._raw_keys = raw_keys
        self.separator = self._style.tagged(self._notation.separator)

    def member(self, key: str, term: Term) -> rx.Expr:
        if any(end in key for end in (self._notation.after_key, *self._notation.after_other_keys)):
            raise _unwritable(key)
        if self._notation.after_other_keys:
            return self._typed(rx.text(key), term)
        return self._raw(rx.text(key), term) if key in self._raw_keys else super().member(key, term)

    def other_member(self, keys: rx.Expr, term: Term) -> rx.Expr:
        character = rx.char_class(ranges.of("<>\n" + self._notation.after_key[0]), negated=True)
        keys = rx.both(keys, rx.repeat(character, 1))
        if self._notation.after_other_keys and not is_empty(keys):
            return self._typed(keys, term)
        return super().other_member(keys, term)

    def _typed(self, keys: rx.Expr, term: Term) -> rx.Expr:
        return rx.either(self._raw(keys, term), self._pair(keys, self._context.value(term)))

    def _raw(self, keys: rx.Expr, term: Term) -> rx.Expr:
        notation, shapes = self._notation, self._context.solver.shapes(term)
        for source in (source for shape in shapes for source in shape.checked):
            self._context.leave(source)
        content = without_text(string_language(shapes), notation.end_of_raw)
        opening = self._style.tagged(notation.before_key, keys, notation.after_key)
        return rx.concat(opening, self._style.tagged("", content, notation.after_value))

    def _pair(self, keys: rx.Expr, value: rx.Expr) -> rx.Expr:
        notation = self._notation
        ends = notation.after_other_keys or [notation.after_key]
        opening = rx.choice(self._style.tagged(notation.before_key, keys, end) for end in ends)
        return rx.concat(opening, value, self._style.tagged(notation.after_value))


def bracketed_members(context: Context) -> Members:
    """Returns the members of an object that stands in braces."""
    return BareMembers(context, ":", "}") if context.style.notation.kind == "gemma" else JsonMembers(context)


def _unwritable(key: str) -> SchemaError:
    return SchemaError("#/properties", f"this model's tool format cannot write an argument named {key!r}")
