"""Which draft a schema is read in, and which keywords have an effect there."""

import re
from typing import Any

from mortise_grammar.constraint import Schema

# The numbers are those of jsonschema-rs: 20 is 2020-12, and 19 is 2019-09.
METASCHEMAS = {
    20: "https://json-schema.org/draft/2020-12/schema",
    19: "https://json-schema.org/draft/2019-09/schema",
    7: "http://json-schema.org/draft-07/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    4: "http://json-schema.org/draft-04/schema#",
}
NEWEST = 20
# Older drafts have the second of these keywords. Both are read in every draft.
DEFINITIONS = ("$defs", "definitions")
NAMES = {20: "draft 2020-12", 19: "draft 2019-09", 7: "draft 7", 6: "draft 6", 4: "draft 4"}
_ADDRESS = re.compile(r"json-schema\.org/draft(?:-0([467])|/20(19|20)-)")
# The first and last draft in which a keyword asserts something, unless it does in all.
# fmt: off
_SPANS = {
    "const": (6, 20), "contains": (6, 20), "propertyNames": (6, 20), "if": (7, 20), "then": (7, 20), "else": (7, 20),
    "contentEncoding": (6, 7), "contentMediaType": (6, 7),
    "dependentRequired": (19, 20), "dependentSchemas": (19, 20), "minContains": (19, 20), "maxContains": (19, 20),
    "unevaluatedItems": (19, 20), "unevaluatedProperties": (19, 20), "$recursiveRef": (19, 19),
    "prefixItems": (20, 20), "$dynamicRef": (20, 20),
}
# fmt: on
_FOREIGN = {
    draft: frozenset(keyword for keyword, (first, last) in _SPANS.items() if not first <= draft <= last)
    for draft in METASCHEMAS
}


def declared_draft(schema: Schema) -> int | None:
    """Returns the draft that the root's `$schema` names, if any."""
    named = _ADDRESS.search(str(schema.get("$schema"))) if isinstance(schema, dict) else None
    return int(named[1] or named[2]) if named else None


def in_force(schema: dict[str, Any], draft: int) -> dict[str, Any]:
    """Returns one schema object without the keywords that the draft switches off."""
    if draft <= 7 and "$ref" in schema:
        return {"$ref": schema["$ref"]}
    foreign = _FOREIGN[draft]
    return schema if foreign.isdisjoint(schema) else {name: schema[name] for name in schema if name not in foreign}
