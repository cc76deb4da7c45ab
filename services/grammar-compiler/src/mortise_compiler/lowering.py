"""A constraint as grammar text."""

from collections.abc import Mapping
from dataclasses import dataclass

from mortise_compiler.schemas import lower_json
from mortise_grammar.constraint import (
    Constraint,
    Either,
    FreeText,
    Grammar,
    Json,
    Marker,
    Node,
    Regex,
    Repeat,
    Sequence,
    Text,
)
from mortise_grammar.patterns import ANY_CHARACTER, lark_regex, literal, portable
from mortise_grammar.user_grammars import as_lark


@dataclass(frozen=True)
class Lowered:
    text: str
    checked: list[tuple[str, str, str]]


def lower(constraint: Constraint, controls: Mapping[str, int]) -> Lowered:
    rules: list[str] = []
    checked: list[tuple[str, str, str]] = []
    seen: dict[str, str] = {}

    def visit(node: Node) -> str:
        match node:
            case Marker(text) if text in controls:
                return f"<[{controls[text]}]>"
            case Text(text) | Marker(text):
                return lark_regex(literal(text))
            case Regex():
                return lark_regex(portable(node))
            case Grammar():
                rules.append(f"g{len(rules)}: %lark {{\n{as_lark(node)}\n}}")
                return f"g{len(rules) - 1}"
            case Json():
                if node.origin not in seen:
                    json = lower_json(node, constraint.whitespace, constraint.extra_keys, f"j{len(seen)}_")
                    checked.extend((node.origin, *entry) for entry in json.checked)
                    if json.regex is None:
                        rules.append(json.rules)
                    seen[node.origin] = json.start if json.regex is None else lark_regex(json.regex)
                return seen[node.origin]
            case Sequence(parts):
                return " ".join(map(visit, parts)) or '""'
            case Either(options):
                return f"({' | '.join(map(visit, options))})"
            case Repeat(part):
                return f"({visit(part)})*"
            case FreeText(marker, then):
                rules.append(f"ANY: /{ANY_CHARACTER}*/\nFREE: ANY & ~(ANY {lark_regex(literal(marker))} ANY)")
                if then is None:
                    return "FREE"
                rules.append(f"spelled[lazy]: ANY {lark_regex(literal(marker))}")
                token = f" | FREE <[{controls[marker]}]>" if marker in controls else ""
                return f"FREE | (spelled{token}) {visit(then)}"

    start = visit(constraint.root)
    return Lowered("\n".join([f"start: {start}", *rules]), checked)
