import numpy as np

from mortise_compiler.fsm import TokenTrie, build_tables
from mortise_compiler.lowering import lower
from mortise_grammar.constraint import Constraint, Regex
from mortise_grammar.index import FsmIndex
from mortise_grammar.matchers import create_matcher
from mortise_grammar.vocabulary import TokenSet
from mortise_worker.engine.request import Request
from mortise_worker.engine.sequence import Sequence
from tests.worker.support import Reply, load

# The interpreter takes milliseconds for each program of a launch.
SMALL = {"max_batch_size": 4, "max_batch_tokens": 32, "context_length": 128}


def load_cuda(folder, **settings):
    return load(folder, **{"runner": "cuda"} | SMALL | settings)


class Pattern:
    def __init__(self, vocabulary, pattern):
        lowered = lower(Constraint(Regex(pattern, "regex")), {})
        self.vocabulary, self.text = vocabulary, lowered.text
        self.index = FsmIndex(build_tables(lowered.regular, TokenTrie(vocabulary.spellings)), vocabulary)

    def matcher(self, tier):
        return create_matcher(self.vocabulary, self.text, self.index if tier == "fsm" else None)


def submit(engine, prompt, max_tokens, matcher=None, **fields):
    reply = Reply()
    reply.sequence = engine.prepare(engine.check(Request(prompt, max_tokens, **fields)), matcher, reply.updates.append)
    engine.add(reply.sequence)
    return reply


def drain(engine):
    while engine.busy:
        engine.step()
    assert engine.scheduler.pages.available == engine.runner.page_count


def make_sequence(request, mask, matcher=None):
    return Sequence(request, TokenSet(mask, frozenset()), matcher, lambda _: None)


def pack(allowed):
    return np.packbits(np.pad(allowed, (0, -len(allowed) % 32)), bitorder="little").view(np.uint32)
