"""Repairs what generators of schemas get wrong, where the meaning is plain. All else is left for the metaschema.

Each repair changes the schema in place and yields a `Note`. A repaired schema needs no further repair.
"""

from mortise_grammar.constraint import Schema
from mortise_grammar.validation.drafts import NEWEST, declared_draft
from mortise_grammar.validation.repairs import older_drafts, slips
from mortise_grammar.validation.repairs.places import Note, places
from mortise_grammar.validation.repairs.references import respell_references
from mortise_grammar.validation.repairs.type_names import type_names

__all__ = ["Note", "repair"]

_REPAIRS = (slips.nulls, slips.empty_containers, slips.required_flags, slips.annotations, slips.posix_classes)


def repair(schema: Schema) -> list[Note]:
    """Repairs the schema in place, and returns a note for each change.

    A schema that declares no draft comes out in the newest, so that none of its keywords is switched off.
    """
    declared = declared_draft(schema)
    draft = declared or NEWEST
    notes = [] if declared else list(older_drafts.ids_of_draft_4(schema))
    found = []
    for place in places(schema):
        found.append(place)
        for mend in _REPAIRS:
            notes += mend(place)
        notes += type_names(place, draft)
        notes += older_drafts.translate(place, draft, declared=bool(declared))
    return [*notes, *respell_references(found)]
