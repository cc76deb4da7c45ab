"""Repairs keywords whose value is in the form that the language which wrote it has, and not in JSON Schema's."""

from collections.abc import Iterator

from mortise_common.keywords import HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS, KEYWORDS
from mortise_grammar.regular.pattern_tokens import has_posix_class, standard_spelling
from mortise_grammar.validation.document import respell_patterns
from mortise_grammar.validation.repairs.places import Note, Place

_MAY_BE_NULL = ("const", "default", "example")
_LISTS_OF_SCHEMAS = frozenset(["allOf", "anyOf", "oneOf", "prefixItems"])
_MAPS = (HOLD_SCHEMAS | HOLD_NAMED_SCHEMAS | {"dependentRequired"}) - _LISTS_OF_SCHEMAS
_ANNOTATION_TYPES = {
    **dict.fromkeys(["title", "description", "$comment", "$id"], str),
    **dict.fromkeys(["deprecated", "readOnly", "writeOnly"], bool),
    "examples": list,
}


def nulls(place: Place) -> Iterator[Note]:
    """Repairs keywords that are null, which is how Go writes an empty map or slice, and a pointer to nothing."""
    schema = place.schema
    for keyword in [key for key, value in schema.items() if value is None]:
        if keyword == "properties":  # so that a function without arguments is not given any
            schema[keyword] = {}
            yield place.repaired(keyword, "properties is null, and is read as {}")
        elif keyword in KEYWORDS and keyword not in _MAY_BE_NULL:
            del schema[keyword]
            yield place.repaired(keyword, f"{keyword} is null, and is read as absent")


def empty_containers(place: Place) -> Iterator[Note]:
    """Repairs `[]` for `{}` and the reverse. PHP writes an empty map as a list, and Lua an empty list as a map."""
    schema = place.schema
    for keyword in [key for key, value in schema.items() if value == [] and key in _MAPS]:
        schema[keyword] = {}
        yield place.repaired(keyword, f"{keyword} is [], and is read as {{}}")
    if schema.get("required") == {}:
        del schema["required"]
        yield place.repaired("required", "required is {}, and is read as absent")
    members = schema.get("properties")
    for name, member in members.items() if isinstance(members, dict) else ():
        if member is None or member == []:
            schema["properties"][name] = {}
            yield place.repaired("properties", f"the schema of {name[:64]!r} is empty, and is read as {{}}")


def required_flags(place: Place) -> Iterator[Note]:
    """Gathers in `required` the flags that draft 3 and hand-written tools put on each property."""
    schema = place.schema
    if isinstance(schema.get("required"), bool):  # a property's has been taken by its parent
        del schema["required"]
        yield place.repaired("required", "required is a flag on what is no property, and is read as absent")
    members, listed = schema.get("properties"), schema.get("required", [])
    if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
        return
    names = dict.fromkeys(listed)
    if len(names) < len(listed):
        yield place.repaired("required", "required repeats a name, which counts once")
    for name, member in members.items() if isinstance(members, dict) else ():
        if isinstance(member, dict) and isinstance(member.get("required"), bool):
            if member.pop("required"):
                names[name] = None
            need = "required" if name in names else "optional"
            yield place.repaired("properties", f"{name[:64]!r} has a required flag, and is read as {need}")
    if list(names) != listed:
        schema["required"] = list(names)


def annotations(place: Place) -> Iterator[Note]:
    """Repairs or drops annotations of the wrong type. They assert nothing, so they are no reason to refuse a schema."""
    schema = place.schema
    for keyword in [key for key in schema if not isinstance(schema[key], _ANNOTATION_TYPES.get(key, object))]:
        value = schema[keyword]
        if keyword == "examples":
            schema[keyword] = list(value.values()) if isinstance(value, dict) else [value]
            yield place.repaired(keyword, "examples is not a list, and is put in one")
        elif keyword == "description" and isinstance(value, list) and all(isinstance(line, str) for line in value):
            schema[keyword] = "\n".join(value)
            yield place.repaired(keyword, "description is a list, and is read as lines")
        else:
            del schema[keyword]
            yield place.repaired(keyword, f"{keyword} has a value of the wrong type, and is read as absent")


def posix_classes(place: Place) -> Iterator[Note]:
    """Spells out POSIX classes, which Go and Rust have and ECMA-262 reads as a list of letters and a bracket."""
    for keyword in respell_patterns(place.schema, _without_posix_classes):
        subject = "pattern" if keyword == "pattern" else "a pattern"
        yield place.repaired(keyword, f"{subject} has a POSIX class, which is read as Go reads it")


def _without_posix_classes(pattern: str) -> str:
    return standard_spelling(pattern) if has_posix_class(pattern) else pattern
