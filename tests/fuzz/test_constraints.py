"""Whatever a client writes as a constraint is refused with a message, or holds."""

import pytest

from mortise_grammar.constraint import Constraint, Grammar, Json, Regex
from tests.compiler.schemas.test_generated import schema_of
from tests.fuzz import corpus
from tests.fuzz.cases import SCALE, damaged_json, damaged_text, generators
from tests.fuzz.constraints import try_all

pytestmark = pytest.mark.timeout(300 * max(SCALE, 1))


def regex(rng):
    return Constraint(Regex(damaged_text(rng, rng.choice(corpus.REGEXES), corpus.REGEX_WORDS), "regex"))


def lark(rng):
    return Constraint(Grammar(damaged_text(rng, rng.choice(corpus.LARK), corpus.GRAMMAR_WORDS), "grammar"))


def gbnf(rng):
    return Constraint(Grammar(damaged_text(rng, rng.choice(corpus.GBNF), corpus.GRAMMAR_WORDS), "grammar"))


def schema(rng):
    damaged = damaged_json(rng, schema_of(rng, 2), corpus.KEYWORDS, corpus.SCHEMA_VALUES)
    node = Json(damaged, "schema", object_only=rng.random() < 0.2)
    return Constraint(node, rng.choice(["fixed", "flexible", "compact"]), extra_keys=rng.random() < 0.5)


def pattern_in_a_schema(rng):
    pattern = regex(rng).root.pattern
    places = [
        {"type": "string", "pattern": pattern},
        {"type": "string", "not": {"pattern": pattern}, "maxLength": 5},
        {"type": "object", "patternProperties": {pattern: {"type": "null"}}, "additionalProperties": False},
    ]
    return Constraint(Json(rng.choice(places), "schema"))


@pytest.mark.parametrize(
    ("kind", "count"), [(regex, 200), (lark, 300), (gbnf, 300), (schema, 300), (pattern_in_a_schema, 80)]
)
async def test_a_damaged_constraint_is_refused_or_holds(kind, count):
    constraints = [kind(rng) for rng in generators(count)]
    assert len(constraints) / 25 < await try_all(constraints) < len(constraints)
