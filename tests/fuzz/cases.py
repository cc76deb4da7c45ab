"""Seeded cases, and ways to damage them.

FUZZ_SCALE multiplies the number of cases, and FUZZ_SEED gives other ones.
"""

import copy
import os
import random

SCALE = float(os.environ.get("FUZZ_SCALE", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))

AWKWARD_TEXT = [*"\"\\/'{}[]()<>|*+?^$.,:=-#%~!@& \n\r\t\0a0", "é", "🌧", "\u2028", "\ud800", "\x7f", "\xff", "İ", "٣"]
AWKWARD_VALUES = [
    *[None, True, False, 0, 1, -1, 2, 0.5, -0.0, 1e-320, 1e308, -1e308, 2**31, 2**63, -(2**64), 10**40, 1.0],
    *["", "a", "#", "#/", "#/$defs/x", "#/properties/a", "#a", "a b", "%", "~", "\0", "\n", "é🌧", "\ud800", "(", "\\"],
    *[[], [[]], [None], [{}], ["a", "a"], [True, False], {}, {"": {}}, {"a": None}, {"a": False}, {"a": ["b"]}],
]


def generators(count):
    """One for each case, so that a failure depends on nothing before it."""
    return [random.Random(f"{SEED}/{number}") for number in range(scaled(count))]


def scaled(count):
    return max(1, round(count * SCALE))


def damaged_text(rng, text, words=()):
    pieces = [*AWKWARD_TEXT, *words, *words]
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice([0, 0, 1, 1, 2, 8]))
        source = rng.randint(0, len(text))
        fillings = ["", rng.choice(pieces), rng.choice(pieces), text[source : source + rng.randrange(12)]]
        text = text[:start] + rng.choice(fillings) * rng.choice([1] * 15 + [2, 40]) + text[end:]
    return text


def damaged_json(rng, value, keys=(), values=()):
    """Replaces, removes, adds or moves a few parts. `keys` and `values` are more to put in."""
    root = [copy.deepcopy(value)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        places = list(_places(root))
        parent, key = rng.choice(places)
        donor, donated = rng.choice(places)
        filling = copy.deepcopy(rng.choice([donor[donated], rng.choice(AWKWARD_VALUES), rng.choice(values or [0])]))
        kind = rng.random()
        if kind < 0.45 and keys and (objects := [at[name] for at, name in places if isinstance(at[name], dict)]):
            rng.choice(objects)[rng.choice(keys)] = filling
        elif kind < 0.6 and parent is not root:
            del parent[key]
        elif kind < 0.75 and isinstance(parent[key], str):
            parent[key] = damaged_text(rng, parent[key])
        else:
            parent[key] = filling
    return root[0]


def _places(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from _places(value)
