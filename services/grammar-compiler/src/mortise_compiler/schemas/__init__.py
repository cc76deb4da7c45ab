"""Lowers a JSON Schema to a regex, where it is regular, and to Lark rules.

    document ─reader─▶ formulas ─solver─▶ shapes ─builder─▶ grammar ─▶ regex, Lark

Each step keeps the set of values, narrows it, or widens it and names the keyword in `checked`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from mortise_compiler.schemas.logic.containers import ANY_OBJECT
from mortise_compiler.schemas.logic.formulas import Source
from mortise_compiler.schemas.logic.reader import Reader
from mortise_compiler.schemas.logic.solver import Solver
from mortise_compiler.schemas.logic.terms import Fits, conjunction
from mortise_compiler.schemas.syntax.grammar import GrammarBuilder
from mortise_compiler.schemas.syntax.notations import BareMembers, Members, TagMembers
from mortise_compiler.schemas.syntax.style import Style
from mortise_grammar.constraint import Json, KeyOrder, Spacing
from mortise_grammar.notation import raw_string_keys
from mortise_grammar.regular.expressions import Expr
from mortise_grammar.regular.lark_writer import GrammarLimitError, LarkWriter
from mortise_grammar.regular.patterns import search_pattern
from mortise_grammar.regular.regex_writer import RegexWriter
from mortise_grammar.regular.symbols import Rule
from mortise_grammar.validation.document import SchemaError, blamed_on
from mortise_grammar.validation.schema import SchemaValidator

_IS_OBJECT = Fits(Source("#", "type"), [ANY_OBJECT])


@dataclass(frozen=True)
class LoweredJson:
    """A schema as a regex and as rules, which accept the same text. Each is written when it is first asked for."""

    _grammar: Rule
    _prefix: str
    _origin: str
    # The path and keyword of each condition that only the validator holds.
    checked: list[Source]
    # The language of each `pattern`.
    patterns: list[Expr]

    @cached_property
    def regex(self) -> str | None:
        """The regex, if there is one: without anchors, in ASCII, and fit to stand in a sequence.

        It is empty if only the empty text fits.
        """
        return RegexWriter().write(self._grammar)

    @cached_property
    def lark(self) -> LarkWriter:
        """The Lark definitions, with their signposts. Every name begins with the prefix."""
        writer = LarkWriter(self._prefix)
        with blamed_on(self._origin):
            try:
                writer.define(self.start, self._grammar)
            except GrammarLimitError as error:
                raise SchemaError("#", str(error)) from None
        return writer

    @property
    def start(self) -> str:
        return f"{self._prefix}value"


def lower_json(
    node: Json,
    whitespace: Spacing,
    extra_keys: bool,
    prefix: str,
    key_order: KeyOrder = "required",
    *,
    of_tool: bool = False,
    controls: Mapping[str, int] | None = None,
) -> LoweredJson:
    """Lowers one schema. `of_tool` says that it describes a call's arguments, and `controls` are the model's."""
    if node.notation.sorts_keys and key_order == "required":
        key_order = "any"
    with blamed_on(node.origin):
        # What the validator would refuse is refused here, before any token is generated.
        validator = SchemaValidator(node.schema)
        validator.compile()
        reader = Reader(validator.document)
        style = Style.of(whitespace, node.notation, controls or {})
        builder = GrammarBuilder(Solver(reader.size), style, key_order, extra_keys=extra_keys)
        arguments = _arguments(node, builder)
        term = conjunction(_IS_OBJECT, reader.root) if node.object_only or arguments else conjunction(reader.root)
        grammar = builder.build(term, arguments, of_tool=arguments is not None or of_tool)
        sources = (subschema.get("pattern") for _, subschema in validator.document.subschemas)
        patterns = [search_pattern(source).language for source in sources if isinstance(source, str)]
    return LoweredJson(grammar, prefix, node.origin, sorted(builder.checked), patterns)


def _arguments(node: Json, builder: GrammarBuilder) -> Members | None:
    if node.notation.kind == "tags":
        return TagMembers(builder, raw_string_keys(node.schema))
    return BareMembers(builder, "=", ")") if node.notation.kind == "python" else None
