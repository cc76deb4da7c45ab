"""A constraint's whole way, from the compiler to the gateway's validator, as a job for a process that may crash."""

import random

import numpy as np

from mortise_common.errors import InvalidConstraintError
from mortise_compiler import jobs
from mortise_compiler.fsm import TooLargeError
from mortise_compiler.pool import Pool
from mortise_compiler.process import Caps, OvertimeError
from mortise_grammar.validation import validator_for
from mortise_proto.v1.compiler_pb2 import Compiled
from tests.fuzz.vocabulary import small_vocabulary
from tests.grammar import support

# The compiler gives up later than this, and with a 400. Nothing bounds the others, so their cap marks a hang.
COMPILING = Caps(cpu_seconds=1, memory_bytes=2**30)
FOLLOWING = Caps(cpu_seconds=20, memory_bytes=2**30)
_MOST_TOKENS = 40


async def try_all(constraints):
    """How many were compiled. Each of the others must be refused with a message."""
    compiling, following, compiled, finds = Pool(1, COMPILING), Pool(1, FOLLOWING), 0, []
    try:
        for constraint in constraints:
            try:
                try:
                    content = await compiling.run(jobs.compile_text, constraint.encode(), {})
                except (InvalidConstraintError, OvertimeError):
                    continue
                await following.run(follow, constraint, content)
                compiled += 1
            except Exception as error:
                finds.append(f"{constraint!a}\n{str(error)[-700:]}")
    finally:
        compiling.close()
        following.close()
    assert not finds, f"{len(finds)} finds:\n\n" + "\n\n".join(finds[:20])
    return compiled


def follow(constraint, content):
    """Random replies never meet a dead end, have the same masks in both tiers, and pass the validator."""
    compiled = Compiled.FromString(content)
    try:
        validator = validator_for(constraint.root)
    except InvalidConstraintError:
        return
    rng = random.Random(compiled.grammar_text)
    grammar = support.Compiled(
        constraint.root, small_vocabulary(), whitespace=constraint.whitespace, extra_keys=constraint.extra_keys
    )
    for tiers in (["cfg", "fsm"] if compiled.regular and rng.random() < 0.3 else ["cfg"], ["cfg"]):
        try:
            matchers = [grammar.matcher(tier) for tier in tiers]
        except TooLargeError:
            continue
        if (text := _walk(grammar, matchers, rng)) is not None:
            violation = validator.check(text)
            assert violation is None or compiled.checked, (text, violation)


def _walk(grammar, matchers, rng):
    tokens = []
    for _ in range(_MOST_TOKENS):
        assert matchers[0].mask().any(), f"a dead end after {tokens}"
        assert np.array_equal(matchers[0].mask(), matchers[-1].mask()), f"the tiers differ after {tokens}"
        step = matchers[0].forced() or [grammar.pick(matchers[0], rng)]
        if step[0] in grammar.vocabulary.end_tokens:
            return grammar.text(tokens)
        for matcher in matchers:
            matcher.advance(step)
        tokens += step
    return None
