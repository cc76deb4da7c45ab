"""Building blocks for the parts of a manifest. The CRD's schema is generated from the models made of them."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, WithJsonSchema
from pydantic.alias_generators import to_camel

QUANTITY = r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
# A quantity without the suffixes for fractions.
_SIZE = QUANTITY.replace("[numk", "[k")

Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
Positive = Annotated[int, Field(ge=1, le=2**31 - 1)]
# What a client may send as `model`.
Name = Annotated[str, StringConstraints(min_length=1, max_length=253)]
Text = Annotated[str, StringConstraints(min_length=1)]
ObjectName = Annotated[str, StringConstraints(max_length=253, pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")]
Quantity = Annotated[
    int | Annotated[str, StringConstraints(pattern=QUANTITY)],
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": QUANTITY, "minimum": 0, "maxLength": 64}),
]
Size = Annotated[
    int | Annotated[str, StringConstraints(pattern=QUANTITY)],
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "minimum": 0,
            "maxLength": 64,
            # As a rule rather than a pattern, for the sake of its message.
            "x-kubernetes-validations": [
                {
                    "rule": f"type(self) == int || self.matches(r'{_SIZE}')"
                    " || oldSelf.hasValue() && self == oldSelf.value()",
                    "message": "must be a size such as 512Mi or 2Gi",
                    "optionalOldSelf": True,
                }
            ],
        }
    ),
]


class Manifest(BaseModel):
    """A part of a manifest, in camelCase on the wire. A field's docstring is what `kubectl explain` shows."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        protected_namespaces=(),
        use_attribute_docstrings=True,
    )

    def to_wire(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def cel(*rules: tuple[str, str], unless_stored: Sequence[tuple[str, str]] = ()) -> ConfigDict:
    """Declares rules for the API server to enforce. Each is a CEL expression and the message for breaking it.

    A stored object that already breaks a rule of `unless_stored` can still be changed and scaled.
    """
    validations: list[Any] = [{"rule": rule, "message": message} for rule, message in rules]
    for rule, message in unless_stored:
        broken_before = f"oldSelf.hasValue() && !({rule.replace('self', 'oldSelf.value()')})"
        validations.append({"rule": f"({rule}) || {broken_before}", "message": message, "optionalOldSelf": True})
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": validations})
