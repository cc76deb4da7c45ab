import json
from decimal import Decimal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

from mortise_common.documents import FileError, dump_json, only_document, parse_documents, read_documents
from mortise_common.documents.fields import validated

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)


def read_document(path):
    return only_document(read_documents(path), str(path))


def parsed(text, name="file.yaml"):
    (document,) = parse_documents(text, name)
    return document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("text", ['{\n\t"z": "é😀",\n\t"a": 1\n}\n', "z: é😀\n\na: 1"])
def test_encodings_and_line_ends_change_nothing(tmp_path, text, line_end, encoding):
    (tmp_path / "file").write_bytes(text.replace("\n", line_end).encode(encoding))
    document = read_document(tmp_path / "file")
    assert list(document.value.items()) == [("z", "é😀"), ("a", 1)]
    assert document.locate(("a",)).line == 3


@pytest.mark.parametrize("text", ["no", "on", "Yes", "OFF", "y", "2024-01-31", "12:30", "02139", "1_000", "=", "1.2.3"])
def test_what_old_yaml_takes_for_another_type_is_text(text):
    assert parsed(f"{text}: [{text}]").value == {text: [text]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e3", 1000.0),
        ("-.5", -0.5),
        ("0x1F", 31),
        ("'1e3'", "1e3"),
        ("!!str 12", "12"),
        ("True", True),
        ("~", None),
        ('"\\ud83d\\ude00"', "😀"),
        ("[why?, a ? b]", ["why?", "a ? b"]),
        ("[&a 1, *a, &a 2, *a]", [1, 1, 2, 2]),
        ("[&base {a: 1}, {z: 0, <<: *base, b: 2}]", [{"a": 1}, {"z": 0, "a": 1, "b": 2}]),
        ("{200: a, null: b, 1.10: c}", {"200": "a", "null": "b", "1.10": "c"}),
        ("[&base {a: 1, b: 2}, {<<: *base, b: 3}]", [{"a": 1, "b": 2}, {"a": 1, "b": 3}]),
    ],
)
def test_yaml_gives_json_s_values(text, value):
    assert repr(parsed(f"key: {text}").value["key"]) == repr(value)


@pytest.mark.parametrize("name", ["file.json", "file.yaml"])
@pytest.mark.parametrize("number", ["0.1", "12345678901234567890123", "0.12345678901234567890123", "1E+400"])
def test_numbers_keep_their_digits(name, number):
    written = dump_json(parsed(f"[{number}]", name).value)
    assert json.loads(written, parse_float=Decimal) == [Decimal(number)]


@given(VALUES, st.sampled_from([None, 2]))
def test_json_is_read_and_written_as_the_standard_library_does(value, indent):
    text = json.dumps([value], indent=indent, ensure_ascii=False)
    assert dump_json(parsed(text, "file.json").value, indent) == text


@given(VALUES)
def test_yaml_with_quoted_strings_is_read_back(value):
    assert parsed(yaml.safe_dump([value], default_style='"', sort_keys=False)).value == [value]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"a": {"b": 1},\n"c": {"b": 2,\n"b": 3}}', "line 3: the key 'b' is given twice, first on line 2"),
        ("a.json", '{\n"a": [1,\nNaN]}', "line 3: not valid JSON: NaN"),
        ("a.json", '{\n"a": 1,\n}', "line 2: not valid JSON: a comma has nothing after it"),
        ("a.json", '{\n// why\n"a": 1}', "line 2: not valid JSON: JSON has no comments"),
        ("a.json", '{\n"a": [1\n\n', "line 2: not valid JSON: it ends before"),
        ("a.json", "{}\n\n{}", "line 3: a second document"),
        ("a.json", "[" * 5000, "line 1: it is nested too deeply"),
        ("a.json", "[1e99999999999999999999]", "line 1: a number has too many digits"),
        ("a.json", " \n", "it is empty"),
        ("a", '{"a":\ntru}', "line 2: not valid JSON"),
        ("a.yaml", "a: 1\nb:\n  c: 1\n  c: 2", "line 4: the key 'c' is given twice, first on line 3"),
        ("a.json", "\n```json\n{}\n```", "line 2: remove the Markdown code fence"),
        ("a.yaml", "a:\n\xa0\xa0b: 1", "line 2: use a plain space"),
        ("a.yaml", "a:\n  b:\xa01", "line 2: use a plain space"),
        ("a.yaml", "a:\xa01\nb: 2", "line 1: not valid YAML: use a plain space"),
        ("a.yaml", "a:\n\tb: 1", "line 2: not valid YAML: use spaces"),
        ("a.yaml", "a: 1\nb: .inf", "line 2: .inf is not a value that JSON has"),
        ("a.yaml", "a: 1\nb: !!python/name:os.system", "line 2: the tag !!python/name:os.system has no meaning"),
        ("a.yaml", 'a: 1\nb: "\\U00110000"', "not valid YAML: a version or an escape"),
        ("a.yaml", "%YAML 1.3\n---\na: 1", "not valid YAML: a version or an escape"),
        ("a.yaml", "a: &a {x: 1}\nb:\n  <<: *a\n  c: 1\n  c: 2", "line 5: the key 'c' is given twice"),
        ("a.yaml", "a: &a [*a]", "line 1: an alias is inside its own anchor"),
        ("a.yaml", "a: 1\nb: {{ .Values.b }}", "line 2: a key must be text"),
        ("a.yaml", "a: 1\nb: \x1b", r"line 2: not valid YAML: it has the character U\+001B"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(FileError, match=rf"{name}[,:] {message}[^\n]*\Z"):
        read_document(tmp_path / name)


def test_a_part_of_json_is_found_among_strings_that_look_like_json():
    first, second = parse_documents('{"a": "]},\\"",\n"b": [{}, [],\n{"": 1,\n"c": 2}]}\n{"b":\n[0]}', "a.json")
    assert [first.locate(at).line for at in [("b",), ("b", 2), ("b", 2, "c"), ("b", 2, "absent")]] == [2, 3, 4, 3]
    assert second.part("b").locate((0,)).line == 6


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str
    secret: str = ""
    limit: int = 0


class Entries(BaseModel):
    entries: list[Entry]


def test_a_misspelt_field_is_one_mistake_and_no_value_is_quoted():
    with pytest.raises(FileError) as raised:
        validated(parsed("entries:\n- nmae: hunter2\n- name: b\n  limit: hunter2"), Entries)
    first, second = str(raised.value).split("; ")
    assert first == "file.yaml, line 2: entries.0.nmae: unknown field (did you mean name?)"
    assert second.startswith("line 4: entries.1.limit: ")
    assert "hunter2" not in second


def test_an_unquoted_scalar_in_a_text_field_is_the_text_as_typed():
    (entry,) = validated(parsed("entries:\n- {name: true, secret: 1e3, limit: }"), Entries).entries
    assert entry == Entry(name="true", secret="1e3")
