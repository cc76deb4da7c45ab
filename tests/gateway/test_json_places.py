"""Finding places in a JSON text: a value by its path, and a key that is repeated."""

import json

from hypothesis import given
from hypothesis import strategies as st

from mortise_gateway.generation.keys import KeyWatch
from mortise_gateway.generation.locate import offset_of

TRICKY = st.text('ab"\\{}[],: é', max_size=2)


class Members(list):
    """An object that may repeat a key."""


def values(objects):
    return st.recursive(st.integers(0, 9) | TRICKY, lambda inner: st.lists(inner, max_size=3) | objects(inner))


def write(value, escaped):
    if isinstance(value, Members):
        return (
            "{"
            + ", ".join(f"{json.dumps(key, ensure_ascii=escaped())}: {write(item, escaped)}" for key, item in value)
            + "}"
        )
    return (
        "[" + ",".join(write(item, escaped) for item in value) + "]" if isinstance(value, list) else json.dumps(value)
    )


def repeats(value):
    if isinstance(value, Members):
        return len(dict(value)) < len(value) or any(repeats(item) for _, item in value)
    return isinstance(value, list) and any(map(repeats, value))


@given(
    values(lambda inner: st.lists(st.tuples(TRICKY, inner), max_size=4).map(Members)), st.randoms(), st.integers(1, 9)
)
def test_a_repeated_key_is_found_however_the_text_is_cut(value, random, size):
    text, watch = write(value, lambda: random.random() < 0.5), KeyWatch()
    found = next(filter(None, (watch.feed(text[start : start + size]) for start in range(0, len(text), size))), None)
    assert bool(found) == repeats(value)
    if found:
        keys = [json.JSONDecoder().raw_decode(text, start - 1)[0] for start in found.starts]
        assert keys.count(found.key) == 2
        assert keys[-1] == found.key


@given(values(lambda inner: st.dictionaries(TRICKY, inner, max_size=3)), st.randoms(), st.sampled_from([None, 1]))
def test_a_value_is_found_by_its_path(document, random, indent):
    text, value, path = json.dumps(document, indent=indent), document, []
    while isinstance(value, dict | list) and value:
        path.append(random.choice(list(value) if isinstance(value, dict) else range(len(value))))
        value = value[path[-1]]
    assert json.JSONDecoder().raw_decode(text, offset_of(text, path))[0] == value
    assert offset_of(text, [*path, "missing"]) == offset_of(text, path)
