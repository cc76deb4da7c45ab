"""The keywords of JSON Schema, and which of them a misspelt key was meant to be."""

from mortise_common.documents import likely


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


HOLD_SCHEMAS = _words("""additionalItems additionalProperties allOf anyOf contains contentSchema else if items not oneOf
    prefixItems propertyNames then unevaluatedItems unevaluatedProperties""")
HOLD_NAMED_SCHEMAS = _words("$defs definitions dependencies dependentSchemas patternProperties properties")
_OTHER_ASSERTIONS = _words("""$dynamicRef $recursiveRef $ref const contentEncoding contentMediaType dependentRequired
    enum exclusiveMaximum exclusiveMinimum format maxContains maxItems maxLength maxProperties maximum minContains
    minItems minLength minProperties minimum multipleOf nullable pattern required type uniqueItems""")
_ANNOTATIONS = _words("""$anchor $comment $dynamicAnchor $id $recursiveAnchor $schema $vocabulary default deprecated
    description discriminator example examples id readOnly title writeOnly""")
ASSERTIONS = HOLD_SCHEMAS | HOLD_NAMED_SCHEMAS | _OTHER_ASSERTIONS
KEYWORDS = ASSERTIONS | _ANNOTATIONS

# Stricter than for a manifest's fields, as a schema may have keys of its own.
_LIKENESS = 0.84
_LONGEST_SLIP = 32
_OTHER_WORDS = {
    "min": "minimum",
    "max": "maximum",
    "inclusiveMinimum": "minimum",
    "inclusiveMaximum": "maximum",
    "divisibleBy": "multipleOf",
    "regex": "pattern",
}
# Extensions, keywords that someone has switched off, and JSON-LD.
_ON_PURPOSE = ("x-", "_", "@")


def meant_keyword(name: str) -> str | None:
    """Returns the keyword that an unknown key is likely to be a misspelling of."""
    if name.startswith(_ON_PURPOSE) or len(name) > _LONGEST_SLIP:
        return None
    swapped = (name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1))
    transposed = next((word for word in swapped if word in KEYWORDS), None)
    return _OTHER_WORDS.get(name) or transposed or likely(name, KEYWORDS, _LIKENESS)


def no_keyword(name: str, meant: str | None) -> str:
    """Returns the message for a key that is not a keyword."""
    return f"{name[:64]!r} is not a keyword, and has no effect" + (f" (did you mean {meant}?)" if meant else "")
