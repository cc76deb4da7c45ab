"""References, and the keywords that combine schemas."""

import pytest

from tests.compiler.schemas.support import Mask, holds, record

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"allOf": [{"minimum": 1, "maximum": 42}, {"minimum": 40}]}, [40, 42], [39, 43]),
        ({"anyOf": [STRING, {"minimum": 2}], "maxLength": 1}, ["a", 2, None], ["ab", 1]),
        ({"oneOf": [{"minimum": 2}, {"maximum": 5}]}, [1, 6], [3, "a"]),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": 1}, {"b": 1}], [{}, {"a": 1, "b": 1}]),
        ({"not": {"required": ["a", "b"]}}, [{"a": 1}, {}], [{"a": 1, "b": 1}, 1]),
        ({"not": {"not": STRING}}, ["a"], [1]),
        ({"not": {"const": {"a": [1]}}}, [{"a": [2]}, {"a": [1], "b": 1}, 1], [{"a": [1]}]),
        ({"not": {"propertyNames": {"pattern": "^a"}}}, [{"a": 1, "b": 1}], [{"a": 1}, 1]),
        ({"if": INTEGER, "then": {"minimum": 0}, "else": STRING}, [1, "a"], [-1, 0.5]),
        ({"dependentRequired": {"a": ["b"]}}, [{"b": 1}, {"a": 1, "b": 1}, 1], [{"a": 1}]),
        ({"dependentSchemas": {"a": record(a=INTEGER)}}, [{}, {"a": 1}], [{"a": "x"}]),
        (DRAFT_4 | {"dependencies": {"a": ["b"], "b": record(b=STRING)}}, [{"b": "x"}], [{"a": 1}, {"b": 1}]),
        ({"enum": [1, True, "a", "bb"], "not": {"const": 1}, "maxLength": 1}, [True, "a"], [1, "bb"]),
        ({"type": "string", "nullable": True}, [None, "a"], [1]),
        ({"type": "string", "x-guidance": {"lenient": True}, "not": {"const": "a"}}, ["b"], ["a"]),
    ],
)
def test_combinations(schema, valid, invalid):
    holds(schema, valid, invalid)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": INTEGER}}, [1], ["a"]),
        ({"$ref": "#/components/0/a", "components": [{"a": INTEGER}]}, [1], ["a"]),
        ({"$ref": "#it", "$defs": {"a": {"$anchor": "it", **INTEGER}}}, [1], ["a"]),
        (DRAFT_4 | {"items": {"$ref": "#it"}, "definitions": {"a": {"id": "#it", **INTEGER}}}, [[1]], [["a"]]),
        (
            {
                "$ref": "inner",
                "$defs": {"a": STRING, "b": {"$id": "inner", "$ref": "#/$defs/a", "$defs": {"a": INTEGER}}},
            },
            [1],
            ["a"],
        ),
        ({"$ref": "#/$defs/a", "minimum": 5, "$defs": {"a": INTEGER}}, [5], [4]),
        (DRAFT_7 | {"$ref": "#/definitions/a", "minimum": 5, "definitions": {"a": INTEGER}}, [4], ["a"]),
        ({"type": "array", "items": {"$ref": "#"}}, [[[], [[]]]], [[[1]]]),
        ({"type": "array", "items": {"not": {"$ref": "#"}}}, [[1, [[]]]], [[[1]]]),
        (
            {
                "$dynamicAnchor": "node",
                "$ref": "list",
                "maxItems": 1,
                "$defs": {"a": {"$id": "list", "$dynamicAnchor": "node", "items": {"$dynamicRef": "#node"}}},
            },
            [[[1]]],
            [[[1, 2]]],
        ),
    ],
)
def test_references(schema, valid, invalid):
    holds(schema, valid, invalid)


def test_a_keyword_of_a_later_draft_is_an_annotation():
    holds(DRAFT_4 | {"const": 1}, [2], [])


def test_a_branch_that_can_never_end_is_not_offered():
    endless = record(next={"$ref": "#/$defs/endless"})
    mask = Mask({"anyOf": [INTEGER, {"$ref": "#/$defs/endless"}], "$defs": {"endless": endless}})
    assert mask.lowered.regex == Mask(INTEGER).lowered.regex


def test_a_large_tagged_union_is_masked():
    branches = [record(kind={"const": number}, value=STRING) for number in range(300)]
    holds({"oneOf": branches}, [{"kind": 299, "value": "a"}], [{"kind": 300, "value": "a"}], extra_keys=False)


def test_many_conditions_on_one_key_do_not_multiply():
    conditions = [{"if": record(kind={"const": n}), "then": record(size={"const": n})} for n in range(20)]
    holds(record(kind=INTEGER) | {"allOf": conditions}, [{"kind": 19, "size": 19}], [{"kind": 19, "size": 1}])


def test_what_would_multiply_too_far_is_checked_and_its_keys_stay_allowed():
    pairs = [{"anyOf": [record(**{f"a{n}": INTEGER}), record(**{f"b{n}": INTEGER})]} for n in range(8)]
    mask = Mask({"allOf": pairs}, extra_keys=False)
    assert mask.checked == [("#/allOf/6", "anyOf"), ("#/allOf/7", "anyOf")]
    assert mask.allows({f"b{n}": 1 for n in range(8)})
    assert not mask.allows({f"b{n}": 1 for n in range(9)})


@pytest.mark.parametrize(
    ("schema", "checked"),
    [
        ({"not": {"uniqueItems": True}}, ("#/not", "uniqueItems")),
        ({"type": "string", "not": {"format": "time"}}, ("#/not", "format")),
        ({"$ref": "#/$defs/a~1b", "$defs": {"a/b": {"uniqueItems": True}}}, ("#/$defs/a~1b", "uniqueItems")),
        ({"$ref": "https://json-schema.org/draft/2020-12/schema"}, ("#", "$ref")),
    ],
)
def test_checked_keywords_are_named_where_the_client_wrote_them(schema, checked):
    assert Mask(schema).checked == [checked]
