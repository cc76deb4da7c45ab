import json
import random
from datetime import date
from itertools import product

import jsonschema
import jsonschema_rs
import pytest

from bench.schemas import Walker
from mortise_compiler.schemas.regular.automata import flattened, matches
from mortise_compiler.schemas.regular.formats import MASKED_FORMATS, format_language
from mortise_compiler.schemas.regular.patterns import read_pattern
from mortise_grammar.validation import validator_for
from tests.compiler.schemas.support import Mask, holds
from tests.grammar.support import byte_level


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        ("[0-9]", ["a1b", "7", "\n1\n"], ["", "abc"]),
        ("^a|b$", ["ax", "xb"], ["xa", "bx", "b\n"]),
        ("(^|,)x(,|$)", ["x", "a,x", "x,b"], ["ax", "xb"]),
        ("^.*$", ["", 'a "b" \\ \t'], ["a\nb", "\u2028"]),
        (r'^"\\\n$', ['"\\\n'], ['"\\n', ""]),
        (r"^\d\w$", ["1_"], ["٣a", "1é"]),
        (r"^\s\S$", ["\xa0é", "\ufeffa"], ["\x85a", "  "]),
        (r"^[\w-.]+$", ["a-b.c"], ["a/b"]),
        (r"^[^]{2}[]?$", ["a\n"], ["a"]),
        (r"^{x}a{,2}$", ["{x}a{,2}"], ["{x}aa"]),
        (r"^\x41\u00e9\ud83d\ude00\cJ$", ["Aé😀\n"], ["Aé\n"]),
        (r"^\p{Lu}\P{L}$", ["É1"], ["é1", "Éa"]),
        (r"^[a&&b~[/]+$", ["&~[/a"], ["c"]),
        (r"^\<a\>\é]}\Z", ["<a>é]}"], ["a", "<a>é]}Z"]),
        ("(?i)^[a-c][^x]$", ["Ay"], ["aX", "dy"]),
        (r"^(?=.*\d)(?!.* )\S.{2,}$", ["ab1"], ["abc", "a 1", "1"]),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", ["1.5", "-.5"], ["", "-", "."]),
    ],
)
def test_patterns_are_read_as_ecma_262_reads_them(pattern, valid, invalid):
    holds({"type": "string", "pattern": pattern}, valid, invalid)


@pytest.mark.parametrize(
    ("pattern", "valid", "stopped"),
    [
        (r"^(a|b)\1$", "aa", "ca"),
        (r"^\bab\b$", "ab", "ac"),
        (r"^\w(?<!a)$", "b", "-"),
        (r"^((?!ab)[ab])*$", "ba", "c"),
        (r"^(?!a\b)[ab]+$", "ab", "c"),
    ],
)
def test_what_is_not_regular_is_widened_and_checked(pattern, valid, stopped):
    mask = Mask({"type": "string", "pattern": pattern})
    assert mask.checked == [("#", "pattern")]
    assert mask.allows(valid)
    assert not mask.allows(stopped)


def generated_pattern(rng, depth):
    if not depth:
        return rng.choice(["a", "b", ".", "[ab]", "[^a]", "^", "$", "a*", "b?", "a{1,2}"])
    form = rng.choice(["%s%s", "%s%s", "(?:%s|%s)", "(a|%s)?%s", "(?=%s)%s", "(?!%s)%s", "%s(b%s)+"])
    return form % (generated_pattern(rng, depth - 1), generated_pattern(rng, rng.randrange(depth)))


def test_generated_patterns_match_what_another_engine_matches():
    rng = random.Random(0)
    texts = ["".join(letters) for length in range(4) for letters in product("ab\n", repeat=length)]
    for source in (generated_pattern(rng, 3) for _ in range(150)):
        other, (language, exact) = jsonschema_rs.validator_for({"pattern": source}), read_pattern(source)
        for form, text in product({language, flattened(language) or language}, texts):
            found = matches(form, text)
            assert found == other.is_valid(text) or (found and not exact), (source, text)


def test_lengths_count_characters_however_they_are_spelled():
    mask = holds({"type": "string", "minLength": 2, "maxLength": 2}, ["😀é", '"\n'], ["😀", "abc"])
    assert mask.allows_text(r'"\ud83d\ude00\/"')
    assert not any(map(mask.allows_text, [r'"\ud83d\ude00"', r'"\ud83da"', r'"\ude00a"', '"a\n"', r'"\xa"']))


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": "^[A-Z][a-z]*$", "minLength": 2, "maxLength": 200}, ["Ab"], ["A", "A" + "b" * 200]),
        ({"pattern": "^(ab)+$", "minLength": 3, "maxLength": 7}, ["abab", "ababab"], ["ab", "ab" * 4]),
        ({"pattern": "[0-9]", "maxLength": 3}, ["a1b"], ["abc", "abc1"]),
        ({"format": "date", "pattern": "^2024"}, ["2024-02-29"], ["2023-01-01", "2024"]),
        ({"not": {"enum": ["a", "ab"]}}, ["", "b", "abc"], ["a", "ab"]),
    ],
)
def test_several_conditions_on_a_string_still_give_a_regex(schema, valid, invalid):
    assert holds({"type": "string", **schema}, valid, invalid).regular


def test_an_intersection_that_is_too_large_for_a_regex_is_still_masked():
    holds({"type": "string", "format": "uri", "maxLength": 2083}, ["https://a.b/c?d#e"], ["a b", "a:" + "b" * 2082])


def test_an_escape_does_not_get_round_a_negation():
    assert not Mask({"type": "string", "not": {"const": "a"}}).allows_text(r'"\u0061"')


def test_only_dates_that_exist_match():
    def exists(*parts):
        try:
            return bool(date(*parts))
        except ValueError:
            return False

    days = product([0, 4, 1900, 2000, 2023, 2024], range(14), [0, 1, 28, 29, 30, 31, 32])
    for year, month, day in days:
        assert matches(format_language("date"), f"{year:04}-{month:02}-{day:02}") == exists(year, month, day)


EXAMPLES = {
    "date": "2024-02-29",
    "time": "23:59:59.125+05:30",
    "date-time": "1999-12-31T00:00:00Z",
    "duration": "P1Y2M3DT4H5M6S",
    "email": "ada.lovelace+notes@mail.example.co.uk",
    "idn-email": "ada@example.com",
    "hostname": "ec2-1-2-3-4.eu-west-1.compute.example.com",
    "idn-hostname": "example.com",
    "ipv4": "192.168.0.255",
    "ipv6": "2001:db8::ff00:42:8329",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "uri": "https://ada@example.com:8080/a%20b/?c=d#e",
    "uri-reference": "../a?b",
    "iri": "https://example.com/été",
    "iri-reference": "/été",
    "uri-template": "/users/{id}{?page,size}",
    "json-pointer": "/a~1b/0",
    "relative-json-pointer": "1/a",
}


@pytest.mark.parametrize("name", sorted(MASKED_FORMATS))
def test_a_format_allows_its_usual_values_and_no_invalid_one(name):
    mask = holds({"type": "string", "format": name}, [EXAMPLES[name]], ["{ ~"])
    assert mask.regular
    rng, walker, validator = random.Random(name), Walker(byte_level(), 30, 300), validator_for(mask.node)
    texts = list(filter(None, (walker.walk(mask.grammar, rng) for _ in range(8))))
    assert texts
    assert [text for text in texts if validator.check(text)] == []
    # The checker of IRIs takes seconds for each.
    if not name.startswith("iri"):
        assert [
            text
            for text in texts
            if not jsonschema.Draft202012Validator.FORMAT_CHECKER.conforms(json.loads(text), name)
        ] == []


def test_formats_mean_the_same_in_every_draft_and_unknown_ones_are_annotations():
    holds({"$schema": "http://json-schema.org/draft-04/schema#", "format": "uuid"}, [EXAMPLES["uuid"]], ["a"])
    holds({"type": "string", "format": "colour"}, ["anything"], [1])
    assert Mask({"format": "regex"}).checked == [("#", "format")]


def test_content_keywords_assert_only_in_the_drafts_where_they_may():
    encoded = {"type": "string", "contentEncoding": "base64"}
    holds(encoded, ["%"], [])
    holds({"$schema": "http://json-schema.org/draft-07/schema#", **encoded}, ["", "YQ==", "YWI="], ["%", "YQ"])
