"""The final check of a reply. It reads the constraint as the client wrote it, and never what the mask was made from."""

from mortise_common.errors import InvalidConstraintError
from mortise_grammar.constraint import Grammar, Json, Regex
from mortise_grammar.validation.document import SchemaError
from mortise_grammar.validation.schema import SchemaValidator
from mortise_grammar.validation.text import ParsingValidator, regex_validator
from mortise_grammar.validation.violation import Validator, Violation

__all__ = ["Validator", "Violation", "check_once", "validator_for"]


def validator_for(node: Json | Regex | Grammar) -> Validator:
    """The validator of a `Json` node takes JSON text, whatever the node's notation."""
    try:
        match node:
            case Json():
                return SchemaValidator(node.schema, object_only=node.object_only)
            case Regex():
                return regex_validator(node)
            case Grammar():
                return ParsingValidator(node)
    except SchemaError as error:
        raise InvalidConstraintError(f"{node.origin}: {error}", node.origin) from error


def check_once(node: Json | Regex | Grammar, text: str) -> Violation | None:
    """For use in another process, as validators cannot be pickled."""
    return validator_for(node).check(text)
