"""Finds the parts of a constraint under which a reply would soon fail, so that they are refused before it starts.

Ambiguity alone is no fault: `sum ::= sum "+" sum | [0-9]+` costs nothing, as few tokens fit it. So the check follows
random replies under a worker's limits. That takes too long to do for every grammar, and a quick walk over bytes picks
those that need it.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from time import process_time, thread_time

import numpy as np
from llguidance import LLTokenizer

from mortise_common.errors import InvalidConstraintError
from mortise_compiler.lowering import lower
from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.cfg import Allowance, GrammarError, branches, check, start_parser
from mortise_grammar.constraint import JSON, Constraint, Json, Leaf
from mortise_grammar.regular import expressions as rx
from mortise_grammar.regular.patterns import search_pattern
from mortise_grammar.validation.document import Document, subschemas

_STRING_KEYWORDS = ("pattern", "format", "minLength", "maxLength")
_MANY_REPEATS = 8
# A schema with many such patterns must not run into the compile's own limit. A worker's limits hold for the rest.
_SECONDS_FOR_PATTERNS = 3
_WALKED_BYTES = 160
# An ordinary grammar takes a fifth of this for the walk.
_COSTLY_SECONDS = 0.015
# A single reply might stray into a corner that real replies stay out of.
_REPLIES = 4
_REPLY_TOKENS = 32


class TooCostlyError(InvalidConstraintError):
    """Replies under the constraint soon fail. It took seconds to find out, so it is worth remembering."""


def refuse_costly_parts(constraint: Constraint, engine: Callable[[], LLTokenizer]) -> None:
    """Tries a client's regexes, grammars and patterns. Our own grammars for schemas and calls are not ambiguous."""
    deadline = process_time() + _SECONDS_FOR_PATTERNS
    for node in constraint.slots:
        where = ""
        try:
            if not isinstance(node, Json):
                if _looks_costly(text := _lark_of(node)):
                    _try_random_replies(engine(), text)
                continue
            for path, text in _counting_strings(node):
                if process_time() < deadline:
                    where = f"{path}/pattern needs fewer counted repeats, or no length beside it, as "
                    _try_random_replies(engine(), text)
        except GrammarError as error:
            raise TooCostlyError(f"{where}replies fail within their first tokens: {error}", node.origin) from None


def _lark_of(leaf: Leaf) -> str:
    [lark] = branches(lower(Constraint(leaf), {}).text).values()
    return lark


def _counting_strings(node: Json) -> Iterator[tuple[str, str]]:
    """Yields the path and grammar of each string whose pattern counts parts of varying length, such as words."""
    if not any("){" in str(subschema.get("pattern")) for _, subschema in subschemas(node.schema)):
        return
    for path, subschema in Document(node.schema).subschemas:
        if "){" not in str(subschema.get("pattern")):
            continue
        alone = {"type": "string"} | {name: subschema[name] for name in _STRING_KEYWORDS if name in subschema}
        try:
            text = _lark_of(replace(node, schema=alone, object_only=False, notation=JSON))
        except InvalidConstraintError:
            continue  # no reply holds such a string
        if _counts_varying_parts(search_pattern(subschema["pattern"]).language):
            yield path, text


def _counts_varying_parts(language: rx.Expr) -> bool:
    repeats = (expr for expr in rx.subexpressions(language) if isinstance(expr, rx.Repeat))
    counted = (each.part for each in repeats if max(each.low, each.high or 0) >= _MANY_REPEATS)
    return any(part.shortest != part.longest for part in counted)


def _looks_costly(text: str) -> bool:
    """Tells whether a short random walk over bytes is slow. After a wrong no, the worker's own limits still hold."""
    parser, rng, began = ByteParser(text), random.Random(0), thread_time()
    with suppress(GrammarError):
        for _ in range(_WALKED_BYTES):
            if not (allowed := parser.allowed()):
                return False
            parser.take(bytes([rng.choice(allowed)]))
            if thread_time() - began > _COSTLY_SECONDS:
                return True
        return False
    return True


def _try_random_replies(engine: LLTokenizer, text: str) -> None:
    """Raises a GrammarError if half of a few random replies fail within their first tokens."""
    failures = 0
    for seed in range(_REPLIES):
        try:
            _follow(engine, text, random.Random(seed))
        except GrammarError:
            failures += 1
            if failures == _REPLIES // 2:
                raise


def _follow(engine: LLTokenizer, text: str, rng: random.Random) -> None:
    parser, allowance = start_parser(engine, text), Allowance()
    for _ in range(_REPLY_TOKENS):
        began = thread_time()
        allowed = np.flatnonzero(np.frombuffer(parser.compute_logit_bias(), np.uint8))
        check(parser)
        allowance.spend(thread_time() - began)
        parser.consume_token(int(rng.choice(allowed)))
        check(parser)
        if parser.is_stopped():
            return
