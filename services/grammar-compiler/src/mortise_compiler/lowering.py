"""A constraint as grammar text, and where it is regular as the expression that its FSM index is built from.

Both come from one tree with the same regexes at its leaves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from mortise_compiler.schemas import lower_json
from mortise_grammar import constraint as nodes
from mortise_grammar.cfg import ANSWER, CALLS, OTHER
from mortise_grammar.closing_hints import examples
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.expressions import Expr
from mortise_grammar.regular.lark_writer import LarkWriter
from mortise_grammar.regular.regex_writer import RegexWriter
from mortise_grammar.regular.symbols import as_lexemes, control, lexeme, reference, references, written
from mortise_grammar.user_grammars import lower_grammar
from mortise_proto.v2.grammar_pb2 import Branch, ClosingHints, GrammarText


class Checked(NamedTuple):
    origin: str
    path: str
    keyword: str


@dataclass(frozen=True)
class Trigger:
    """A marker that ends free text, with the text that leads up to it, and what follows."""

    lead: str
    marker: str
    token: int | None
    then: Expr | None


@dataclass(frozen=True)
class Triggered:
    """A lowered `FreeText`: any text up to the first of the triggers."""

    triggers: list[Trigger]

    @property
    def up_to_trigger(self) -> Expr:
        return rx.concat(rx.ANY_TEXT, rx.choice(rx.text(each.lead + each.marker) for each in self.triggers))


@dataclass(frozen=True)
class Lowered:
    text: GrammarText
    checked: list[Checked]
    regular: Expr | Triggered | None


def lower(constraint: nodes.Constraint, controls: Mapping[str, int]) -> Lowered:
    """Lowers a constraint for one model, whose control tokens are given by their text in `controls`."""
    return _Lowering(constraint, controls).run()


def markers(root: nodes.Node) -> set[str]:
    """Returns the texts that are control tokens if the model has such."""
    found: set[str] = set()
    for node in nodes.walk(root):
        match node:
            case nodes.Marker(text) | nodes.FreeText(text):
                found.add(text)
            case nodes.Grammar():
                found.update(node.markers)
            case nodes.Json():
                found.update(node.notation.markers)
    return found


def _branches(root: nodes.Node) -> dict[Branch.Kind.ValueType, nodes.Node]:
    parts = (root.calls, root.answer, root.other) if isinstance(root, nodes.Reply) else (None, root, None)
    calls, answer, other = parts
    if answer and markers(answer):
        # The search for an ending works on bytes, and cannot follow a control token.
        answer, other = None, nodes.either(*filter(None, (answer, other)))
    return {kind: node for kind, node in ((CALLS, calls), (ANSWER, answer), (OTHER, other)) if node}


class _Lowering:
    def __init__(self, constraint: nodes.Constraint, controls: Mapping[str, int]) -> None:
        self._constraint = constraint
        self._controls = controls
        self._writer = LarkWriter()
        self._definitions: list[str] = []
        self._checked: list[Checked] = []
        self._patterns: list[Expr] = []
        self._signposts: dict[str, str] = {}
        self._in_calls = False
        self._free_texts: dict[Expr, str] = {}
        # A leaf that stands in the tree twice is lowered once.
        self._by_origin: dict[tuple[str, str], Expr] = {}

    def run(self) -> Lowered:
        root = self._constraint.root
        regular: Expr | Triggered
        if isinstance(root, nodes.FreeText):
            regular = Triggered([self._trigger(each) for each in (root, *root.others)])
            bodies = {CALLS: self._free_text(regular)}
            whole = rx.choice(each.then for each in regular.triggers if each.then)
        else:
            ways = {kind: self._branch(kind, node) for kind, node in _branches(root).items()}
            regular = whole = rx.choice(ways.values())
            bodies = {
                kind: as_lexemes(_with_whole_openings(way) if len(ways) > 1 else way) for kind, way in ways.items()
            }
        starts = [Branch(kind=kind, start=f"branch{kind}") for kind in bodies]
        for branch in starts:
            self._writer.define(branch.start, bodies[branch.kind])
        hints = ClosingHints(examples=examples(self._patterns), signposts=self._signposts)
        rules = "\n".join([self._writer.text, *self._definitions])
        text = GrammarText(branches=starts, rules=rules, closing_hints=hints)
        return Lowered(text, self._checked, None if references(whole) else regular)

    def _branch(self, kind: Branch.Kind.ValueType, node: nodes.Node) -> Expr:
        self._in_calls = kind == CALLS
        return self._visit(node)

    def _visit(self, node: nodes.Node, then: str = "") -> Expr:
        """Lowers the node and the text after it. That joins each last lexeme, which might otherwise swallow it."""
        match node:
            case nodes.Marker(text) if text in self._controls:
                alone = control(self._controls[text])
            case nodes.Text(text) | nodes.Marker(text):
                return rx.text(text + then)
            case nodes.Grammar() | nodes.Regex():
                return self._leaf(node, then)
            case nodes.Until(stops):
                return self._until(stops, then)
            case nodes.Json():
                alone = self._leaf(node)
            case nodes.Sequence(parts):
                return self._sequence(parts, then)
            case nodes.Either(options):
                return rx.choice(self._visit(option, then) for option in options)
            case nodes.Repeat(part):
                alone = rx.repeat(self._visit(part))
            case nodes.FreeText() | nodes.Reply():
                raise TypeError(f"{type(node).__name__} can only be the root")
        return rx.concat(alone, rx.text(then))

    def _sequence(self, parts: tuple[nodes.Node, ...], then: str) -> Expr:
        heads: list[nodes.Node] = [nodes.Text("")]
        texts = [""]
        for part in (*parts, nodes.Text(then)):
            if isinstance(part, nodes.Text) or (isinstance(part, nodes.Marker) and part.text not in self._controls):
                texts[-1] += part.text
            else:
                heads.append(part)
                texts.append("")
        return rx.concat(*map(self._visit, heads, texts))

    def _leaf(self, node: nodes.Leaf, then: str = "") -> Expr:
        key = node.origin, then
        if key not in self._by_origin:
            number = len(self._by_origin)
            if isinstance(node, nodes.Json):
                self._by_origin[key] = self._json(node, f"j{number}_")
            else:
                self._by_origin[key] = self._text(node, then, f"g{number}")
        return self._by_origin[key]

    def _json(self, node: nodes.Json, prefix: str) -> Expr:
        options = self._constraint
        json = lower_json(
            node,
            options.whitespace,
            options.extra_keys,
            prefix,
            options.key_order,
            of_tool=self._in_calls,
            controls=self._controls,
        )
        self._checked += (Checked(node.origin, path, keyword) for path, keyword in json.checked)
        if not self._in_calls:
            self._patterns += json.patterns
        if json.regex is not None:
            return written(json.regex)
        self._definitions.append(json.lark.text)
        if not self._in_calls:
            self._signposts |= json.lark.signposts
        return reference(json.start)

    def _text(self, node: nodes.Regex | nodes.Grammar, then: str, name: str) -> Expr:
        grammar = lower_grammar(node, then, self._controls)
        if grammar.language and not self._in_calls:
            self._patterns.append(grammar.language)
        if grammar.regex is not None:
            return written(grammar.regex)
        self._definitions.append(f"{name}: %lark {{\n{grammar.lark}\n}}")
        return reference(name)

    def _until(self, stops: list[str], then: str) -> Expr:
        text = rx.without(rx.containing(rx.choice(map(rx.text, stops))))
        whole = lexeme(rx.concat(text, rx.text(then)))
        if (regex := RegexWriter().write(whole)) is not None:
            return written(regex)
        self._writer.define(name := self._free_texts.setdefault(whole, f"until{len(self._free_texts)}"), whole)
        return reference(name)

    def _trigger(self, node: nodes.FreeText) -> Trigger:
        then = self._branch(CALLS, node.then) if node.then else None
        return Trigger(node.lead, node.marker, self._controls.get(node.marker), then)

    def _free_text(self, triggered: Triggered) -> Expr:
        if not any(each.then for each in triggered.triggers):
            return lexeme(rx.without(rx.concat(triggered.up_to_trigger, rx.ANY_TEXT)))
        ways = [lexeme(rx.ANY_TEXT)]
        for number, each in enumerate(triggered.triggers):
            assert each.then
            name, led = f"spelled{number or ''}", rx.concat(rx.ANY_TEXT, rx.text(each.lead))
            # A lazy lexeme ends at its first match.
            self._writer.define(f"{name}[lazy]", lexeme(rx.concat(led, rx.text(each.marker))))
            as_token = rx.NOTHING if each.token is None else rx.concat(lexeme(led), control(each.token))
            ways.append(rx.concat(rx.either(reference(name), as_token), as_lexemes(each.then)))
        return rx.choice(ways)


def _with_whole_openings(expr: Expr) -> Expr:
    """Joins leading text to each option after it, so that a call's first lexeme reaches past the tool's name.

    An engine that runs the whole text in one parser would otherwise lose every call to a lexeme of free text.
    """
    if isinstance(expr, rx.Choice):
        return rx.choice(map(_with_whole_openings, expr.options))
    if isinstance(expr, rx.Concat):
        opening = list(takewhile(lambda part: isinstance(part, rx.Text), expr.parts))
        match expr.parts[len(opening) :]:
            case (rx.Choice(options=options), *rest) if opening:
                return rx.concat(rx.choice(_with_whole_openings(rx.concat(*opening, each)) for each in options), *rest)
    return expr
