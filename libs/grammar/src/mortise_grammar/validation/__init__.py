"""The final check of a reply.

A schema or a regex is checked by jsonschema-rs, which shares with the mask only the repairs and the standard spelling
of patterns. A grammar, or a regex that is too large for that engine, is checked with the mask's own
translation and parser.
"""

from mortise_grammar.constraint import Json, Leaf, Regex
from mortise_grammar.validation.document import blamed_on
from mortise_grammar.validation.schema import SchemaValidator
from mortise_grammar.validation.text import ParsingValidator, regex_validator
from mortise_grammar.validation.violation import Validator, Violation

__all__ = ["Validator", "Violation", "check_once", "validator_for"]


def validator_for(node: Leaf) -> Validator:
    """Returns the node's validator. That of a `Json` node takes JSON text, whatever the node's notation."""
    if isinstance(node, Json):
        with blamed_on(node.origin):
            return SchemaValidator(node.schema, object_only=node.object_only)
    return regex_validator(node) if isinstance(node, Regex) else ParsingValidator(node)


def check_once(node: Leaf, text: str) -> Violation | None:
    """Builds a validator and checks one text. It is for another process, as validators cannot be pickled."""
    with blamed_on(node.origin):
        return validator_for(node).check(text)
