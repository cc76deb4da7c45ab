"""Finds the slips in a schema that the gateway cannot see. JSON Schema ignores an unknown keyword, so a misspelt
`requird` passes its metaschema and constrains nothing."""

from collections.abc import Iterator

from mortise_common.files import Document, FileError, likely

_HOLD_SCHEMAS = """additionalItems additionalProperties allOf anyOf contains contentSchema else if items not oneOf
    prefixItems propertyNames then unevaluatedItems unevaluatedProperties""".split()  # noqa: SIM905
_HOLD_NAMED_SCHEMAS = ["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"]
_OTHER_ASSERTIONS = """$dynamicRef $recursiveRef $ref const contentEncoding contentMediaType dependentRequired enum
    exclusiveMaximum exclusiveMinimum format maxContains maxItems maxLength maxProperties maximum minContains minItems
    minLength minProperties minimum multipleOf nullable pattern required type uniqueItems""".split()  # noqa: SIM905
_ANNOTATIONS = """$anchor $comment $dynamicAnchor $id $recursiveAnchor $schema $vocabulary default deprecated
    description discriminator example examples id readOnly title writeOnly""".split()  # noqa: SIM905
ASSERTIONS = frozenset([*_HOLD_SCHEMAS, *_HOLD_NAMED_SCHEMAS, *_OTHER_ASSERTIONS])
KEYWORDS = ASSERTIONS | frozenset(_ANNOTATIONS)

# Extensions are allowed, so a name must be nearer to a keyword than a field's must be to a field's.
_LIKENESS = 0.84
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_OTHER_WORDS = {
    "min": "minimum",
    "max": "maximum",
    "inclusiveMinimum": "minimum",
    "inclusiveMaximum": "maximum",
    "regex": "pattern",
}
# Extensions, keywords that someone has switched off, and JSON-LD.
_ON_PURPOSE = ("x-", "_", "@")


def misspellings(schema: Document) -> Iterator[FileError]:
    for subschema in _subschemas(schema):
        for name in subschema.value:
            if name not in KEYWORDS and (meant := _meant(name)) in ASSERTIONS:
                yield subschema.error(f"{name!r} is not a keyword, and has no effect (did you mean {meant}?)", name)


def check_types(schema: Document) -> None:
    """The metaschema refuses these too, but says only that they match no branch of an `anyOf`."""
    for subschema in _subschemas(schema):
        kinds = subschema.value.get("type", [])
        for kind in kinds if isinstance(kinds, list) else [kinds]:
            if kind is None:
                raise subschema.error('type has no value. The type of null is "null", in quotes', "type")
            if isinstance(kind, str) and kind not in _TYPES:
                meant = likely(kind, _TYPES, likeness=0.6)
                hint = f"did you mean {meant}?" if meant else f"the types are {', '.join(_TYPES)}"
                raise subschema.error(f"{kind!r} is not a type ({hint})", "type")


def _meant(name: str) -> str | None:
    if name.startswith(_ON_PURPOSE):
        return None
    swapped = (name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1))
    return (
        _OTHER_WORDS.get(name)
        or next(filter(KEYWORDS.__contains__, swapped), None)
        or likely(name, KEYWORDS, _LIKENESS)
    )


def _subschemas(schema: Document) -> Iterator[Document]:
    if isinstance(schema.value, list):
        for index in range(len(schema.value)):
            yield from _subschemas(schema.part(index))
    elif isinstance(schema.value, dict):
        yield schema
        for keyword, value in schema.value.items():
            if keyword in _HOLD_SCHEMAS:
                yield from _subschemas(schema.part(keyword))
            elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                for name in value:
                    yield from _subschemas(schema.part(keyword, name))
