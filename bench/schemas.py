"""How many schemas of a corpus the token mask holds, and whether random walks through it give valid output.

    python bench/schemas.py CORPUS.jsonl [--walks 3]

Each line of the corpus has an `id`, a `schema` and `tests`, each with `data` and `valid`, as in JSONSchemaBench. A
schema passes when the mask allows its valid samples and stops its invalid ones. The `jsonschema` package judges the
walks. It exits with 1 if a walk is stuck, or breaks a keyword that was not reported as checked.
"""

import argparse
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import jsonschema
import numpy as np
from huggingface_hub import hf_hub_download
from referencing import Registry

from mortise_common.errors import InvalidConstraintError
from mortise_compiler.lowering import Checked, Lowered, lower
from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.cfg import ANSWER, branches
from mortise_grammar.constraint import UNIQUE_KEYS, Constraint, Json
from mortise_grammar.matchers import GrammarError, Matcher, create_matcher
from mortise_grammar.validation.document import Document, copied
from mortise_grammar.validation.repairs import repair
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.grammar_pb2 import GrammarText

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPACINGS = ("fixed", "flexible", "compact")
KEY_ORDERS = ("required", "schema", "any")


class Walker:
    """Takes random allowed tokens, and more and more often one that closes something, so that walks end."""

    def __init__(self, vocabulary: Vocabulary, patience: int, limit: int) -> None:
        self._vocabulary, self._patience, self._limit = vocabulary, patience, limit
        tokens = {spelling: token for token, spelling in enumerate(vocabulary.token_bytes)}
        self._closers = [*vocabulary.end_tokens, *(tokens[sign] for sign in (b'"', b"]", b"}", b",", b"@", b"0"))]
        self._punctuation = [tokens[bytes([byte])] for byte in b'"[]{},:.-\\ 019']

    def walk(self, grammar: GrammarText, rng: random.Random) -> str | None:
        """None if it has not ended within the limit."""
        matcher, tokens = create_matcher(self._vocabulary, grammar), []
        while len(tokens) < self._limit:
            step = matcher.forced() or [self._choose(matcher, rng, len(tokens) / self._patience)]
            if step[0] in self._vocabulary.end_tokens:
                return b"".join(self._vocabulary.token_bytes[token] for token in tokens).decode()
            matcher.advance(step)
            tokens += step
        return None

    def _choose(self, matcher: Matcher, rng: random.Random, urgency: float) -> int:
        allowed = np.unpackbits(matcher.mask().view(np.uint8), bitorder="little")
        if rng.random() < min(urgency, 0.7) and (closers := [token for token in self._closers if allowed[token]]):
            return closers[0] if rng.random() < 0.8 else rng.choice(closers)
        if rng.random() < 0.4 and (signs := [token for token in self._punctuation if allowed[token]]):
            return rng.choice(signs)
        if not len(tokens := np.flatnonzero(allowed)):
            raise GrammarError("no token is allowed")
        return int(tokens[rng.randrange(len(tokens))])


class Judge:
    """The `jsonschema` package, with exact decimals and with the ASCII classes of ECMA-262 in `pattern`."""

    def __init__(self, schema: dict | bool) -> None:
        repair(schema := copied(schema, float))
        schema = Document(schema).schema
        draft = jsonschema.validators.validator_for(schema)
        if isinstance(schema, dict):
            del schema["$schema"]  # or a reference to the root would switch back to the stock validator
        exact = jsonschema.validators.extend(draft, {"multipleOf": _multiple_of, "pattern": _pattern})
        self._validator = exact(
            schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER, registry=Registry()
        )

    def accepts(self, value: object) -> bool:
        return self._validator.is_valid(value)

    def unreported(self, text: str, checked: list[Checked]) -> list[str]:
        """The faults in the text that the mask should have prevented."""
        keywords = {entry.keyword for entry in checked}
        if _repeats_a_key(text):
            return [] if UNIQUE_KEYS in keywords else ["a key is repeated"]
        errors = self._validator.iter_errors(json.loads(text))
        return [error.message for error in errors if keywords.isdisjoint(_blamed(error))]


def _blamed(error: jsonschema.ValidationError) -> Iterator[object]:
    for step in error.absolute_schema_path:
        yield {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}.get(step, step)
    for cause in error.context:
        yield from _blamed(cause)


def _repeats_a_key(text: str) -> bool:
    objects = []
    json.loads(text, object_pairs_hook=objects.append)
    return any(len(dict(pairs)) < len(pairs) for pairs in objects)


def _multiple_of(validator, step, value, _) -> Iterator[jsonschema.ValidationError]:
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def _pattern(validator, pattern, value, _) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str):
        # Python has no class for the spaces of ECMA-262, so those beyond ASCII are tried as a plain space too.
        spaced = re.sub("[\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]", " ", value)
        readings = (value, spaced) if r"\s" in pattern else (value,)
        if not any(re.search(re.sub(r"(?<!\\)\$$", r"\\Z", pattern), text, re.ASCII) for text in readings):
            yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def lowered_schema(
    schema: dict | bool, whitespace: str = "fixed", *, extra_keys: bool, key_order: str = "required"
) -> Lowered:
    return lower(Constraint(Json(schema, "schema"), whitespace, extra_keys, key_order), {})


def coverage(entry: dict, grammar: GrammarText) -> str:
    try:
        parser = ByteParser(branches(grammar)[ANSWER])
    except GrammarError:
        return "refused"
    samples = [(test["valid"], json.dumps(test["data"], ensure_ascii=False)) for test in entry["tests"]]
    wrong = {valid for valid, text in samples if parser.accepts(text) != valid}
    return "allow an invalid sample" if False in wrong else "stop a valid sample" if wrong else "pass"


def walk_outcome(walker: Walker, entry: dict, number: int) -> str:
    spacing, order = SPACINGS[number % 3], KEY_ORDERS[(number + len(entry["id"])) % 3]
    lowered = lowered_schema(entry["schema"], spacing, extra_keys=number % 2 == 1, key_order=order)
    try:
        text = walker.walk(lowered.text, random.Random(f"{entry['id']} {number}"))
    except GrammarError as error:
        print(f"{entry['id']}: stuck: {error}", file=sys.stderr)
        return "stuck"
    if text is None:
        return "not ended"
    judge = Judge(entry["schema"])
    if faults := judge.unreported(text, lowered.checked):
        print(f"{entry['id']}: {faults[0][:300]}", file=sys.stderr)
        return "invalid"
    return "valid" if judge.accepts(json.loads(text)) and not _repeats_a_key(text) else "break only a checked keyword"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--walks", type=int, default=3, help="for each schema, through the spacings and orders in turn")
    parser.add_argument("--key-order", choices=KEY_ORDERS, default="any", help="for the samples")
    parser.add_argument("--only", default="", help="ids that contain this text")
    args = parser.parse_args()
    vocabulary = Vocabulary(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text(), [2], 49152)
    walker = Walker(vocabulary, patience=60, limit=2_000)
    ours, theirs, walks = Counter(), Counter(), Counter()
    for entry in map(json.loads, args.corpus.read_text().rstrip("\n").split("\n")):
        if args.only not in entry["id"]:
            continue
        theirs[coverage(entry, f"start: %json {json.dumps(entry['schema'])}")] += 1
        try:
            lowered = lowered_schema(entry["schema"], extra_keys=True, key_order=args.key_order)
        except InvalidConstraintError:
            ours["refused"] += 1
            continue
        ours[coverage(entry, lowered.text)] += 1
        walks.update(walk_outcome(walker, entry, number) for number in range(args.walks))
    print("| Schemas | Mortise | llguidance alone |\n|---|--:|--:|")
    for outcome in ("pass", "refused", "stop a valid sample", "allow an invalid sample"):
        print(f"| {outcome} | {ours[outcome]} | {theirs[outcome]} |")
    print("\n| Random walks | |\n|---|--:|")
    for outcome in ("valid", "break only a checked keyword", "not ended", "invalid", "stuck"):
        print(f"| {outcome} | {walks[outcome]} |")
    return int(walks["invalid"] + walks["stuck"] > 0)


if __name__ == "__main__":
    sys.exit(main())
