"""A constraint's whole way, from the compiler to the gateway's validator, as jobs for processes that may crash."""

import pickle
import random
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from mortise_common.errors import InvalidConstraintError
from mortise_common.runtime.job_process import Caps, JobModules, OvertimeError
from mortise_common.runtime.process_pool import Pool
from mortise_compiler import jobs
from mortise_compiler.fsm import TooLargeError
from mortise_gateway.tool_formats.parser import Expectation
from mortise_grammar.constraint import Constraint
from mortise_grammar.validation import validator_for
from mortise_proto.v2.compiler_pb2 import Compiled
from tests.fuzz.vocabulary import small_vocabulary
from tests.gateway.formats.support import parse
from tests.grammar import support

# The compiler gives up later than this, and with a 400. Nothing bounds the rest, so there the cap marks a hang.
COMPILING = Caps(cpu_seconds=0.3, memory_bytes=2**30)
FOLLOWING = Caps(cpu_seconds=30, memory_bytes=2**30)
_MOST_STEPS = 60


@dataclass(frozen=True)
class Case:
    constraint: Constraint
    # For a call of one tool.
    expectation: Expectation | None = None


async def try_all(cases):
    """How many were compiled. Each of the others must be refused with a message."""
    spellings, compiled, finds = pickle.dumps(small_vocabulary().spellings), 0, []
    modules = JobModules(preload=(jobs.__name__,))
    with closing(Pool(1, COMPILING, modules)) as compiling, closing(Pool(1, FOLLOWING, modules)) as following:
        for case in cases:
            try:
                try:
                    content = await compiling.run(jobs.compile_text, case.constraint.encode(), {}, spellings, tenant="")
                except (InvalidConstraintError, OvertimeError):
                    continue
                await following.run(follow, case, content, tenant="")
                compiled += 1
            except Exception as error:
                finds.append(f"{case.constraint!a}\n{str(error)[-500:]}")
    assert not finds, f"{len(finds)} finds:\n\n" + "\n\n".join(finds[:20])
    return compiled


def follow(case, content):
    """Random replies never meet a dead end, have the same masks in both tiers, parse, and pass the validator."""
    compiled, constraint = Compiled.FromString(content), case.constraint
    try:
        validator = validator_for(case.expectation.tools[0].parameters if case.expectation else constraint.root)
    except InvalidConstraintError:
        return
    rng = random.Random(compiled.grammar_text.rules)
    grammar = support.Compiled(
        constraint.root, small_vocabulary(), whitespace=constraint.whitespace, extra_keys=constraint.extra_keys
    )
    for tiers in (["cfg", "fsm"] if compiled.regular and rng.random() < 0.3 else ["cfg"], ["cfg"]):
        try:
            matchers = [grammar.matcher(tier) for tier in tiers]
        except TooLargeError:
            continue
        if (reply := _walk(grammar, matchers, rng)) is not None:
            [(_, text)] = parse(case.expectation, [reply]).calls if case.expectation else [(None, reply)]
            violation = validator.check(text)
            assert violation is None or compiled.checked, (reply, violation)


def _walk(grammar, matchers, rng):
    tokens = []
    for _ in range(_MOST_STEPS):
        assert matchers[0].mask().any(), f"a dead end after {tokens}"
        assert np.array_equal(matchers[0].mask(), matchers[-1].mask()), f"the tiers differ after {tokens}"
        step = matchers[0].forced() or [grammar.pick(matchers[0], rng)]
        if step[0] in grammar.vocabulary.end_tokens:
            return grammar.text(tokens)
        for matcher in matchers:
            matcher.advance(step)
        tokens += step
    return None
