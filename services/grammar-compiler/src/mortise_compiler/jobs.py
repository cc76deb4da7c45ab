"""What the pool's processes do: everything whose cost a client or a tokenizer decides."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from llguidance import LLTokenizer

from mortise_common.errors import InvalidConstraintError, MortiseError
from mortise_compiler.cost_check import refuse_costly_parts
from mortise_compiler.fsm import TokenTrie, TooLargeError, build_tables
from mortise_compiler.lowering import Lowered, lower, markers
from mortise_grammar.artifacts import MOST_BYTES
from mortise_grammar.byte_parser import ByteParser
from mortise_grammar.cfg import GrammarError, branches
from mortise_grammar.closing import shortest_reply
from mortise_grammar.constraint import Constraint, Grammar, Regex, Text, walk
from mortise_grammar.spellings import Spellings, engine_for
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.compiler_pb2 import CheckedKeyword, Compiled
from mortise_proto.v2.grammar_pb2 import GrammarText
from mortise_proto.v2.model_pb2 import Tokenizer

# It travels with every request.
MOST_TEXT_BYTES = 16 * 2**20
_SHORT_TEXT_BYTES = 20_000


@dataclass(frozen=True)
class TokenTables:
    """What the jobs need of a tokenizer. It takes a few megabytes, where reading the definition takes a hundred."""

    digest: str
    controls: dict[str, int]
    # `Spellings`, pickled once here and not for each job. They never leave this service.
    spellings: bytes


def read_tokenizer(message: bytes) -> TokenTables:
    tokenizer = Tokenizer.FromString(message)
    vocabulary = Vocabulary(tokenizer.definition, tokenizer.end_tokens, tokenizer.vocab_size)
    return TokenTables(vocabulary.digest, vocabulary.control_tokens, pickle.dumps(vocabulary.spellings))


class SpellingsNeededError(MortiseError):
    """The job needs the tokens' spellings, which are too large to bring every time, and must run again with them."""


def compile_text(encoded: bytes, controls: Mapping[str, int], spellings: bytes | None = None) -> bytes:
    """Compiles a constraint to grammar text. Returns the fields of `Compiled` that depend on the key alone."""
    try:
        constraint = Constraint.decode(encoded)
        for node in walk(constraint.root):
            if isinstance(node, Text):
                node.text.encode()  # fails on half a surrogate pair
        controls = _used(controls, constraint)
        lowered = lower(constraint, controls)
    except RecursionError:
        raise InvalidConstraintError("the constraint is nested too deeply") from None
    except UnicodeEncodeError:
        raise InvalidConstraintError(
            "the constraint holds half of a surrogate pair, which is not a character"
        ) from None
    if lowered.text.ByteSize() > MOST_TEXT_BYTES:
        raise InvalidConstraintError(f"the constraint's grammar is over the limit of {MOST_TEXT_BYTES >> 20} MiB")
    if _needs_trial(constraint, lowered) and (fault := _fault(lowered.text, controls)):
        raise InvalidConstraintError(f"the constraint cannot be compiled: {fault}", _culprit(constraint))
    refuse_costly_parts(constraint, partial(_engine, spellings))
    checked = [CheckedKeyword(slot=int(slot), path=path, keyword=keyword) for slot, path, keyword in lowered.checked]
    return Compiled(grammar_text=lowered.text, regular=lowered.regular is not None, checked=checked).SerializeToString()


def try_samples(encoded: bytes, controls: Mapping[str, int], text: bytes, samples: Sequence[str]) -> list[bool]:
    controls = _used(controls, Constraint.decode(encoded))
    parsers = [ByteParser(branch, controls) for branch in branches(GrammarText.FromString(text)).values()]
    return [any(parser.accepts(sample) for parser in parsers) for sample in samples]


def measure_shortest(text: bytes, spellings: bytes) -> int | None:
    try:
        return shortest_reply(_spellings(spellings), GrammarText.FromString(text))
    except GrammarError:
        return None


def build_index(encoded: bytes, tables: TokenTables, key: str) -> bytes:
    regular = lower(Constraint.decode(encoded), tables.controls).regular
    assert regular is not None
    index = build_tables(regular, _trie(tables.spellings))
    if index.nbytes > MOST_BYTES - 2**20:
        raise TooLargeError(f"it takes over {MOST_BYTES >> 20} MiB")
    return index.to_bytes(key)


def _used(controls: Mapping[str, int], constraint: Constraint) -> dict[str, int]:
    return {marker: controls[marker] for marker in markers(constraint.root) if marker in controls}


def _needs_trial(constraint: Constraint, lowered: Lowered) -> bool:
    """Tells whether to try the grammar's first step.

    A trial is a fifth of a cold request's wait. It finds nothing in a short regex that we wrote ourselves.
    """
    ours = not any(isinstance(node, Regex | Grammar) for node in constraint.slots)
    return not (ours and lowered.regular is not None and lowered.text.ByteSize() <= _SHORT_TEXT_BYTES)


def _fault(text: GrammarText, controls: Mapping[str, int]) -> str | None:
    """Takes the first step as a worker would, so that what would fail or hang there does so here."""
    try:
        for branch in branches(text).values():
            parser = ByteParser(branch, controls)
            parser.allowed()
            parser.forced()
    except GrammarError as error:
        return str(error)
    return None


def _culprit(constraint: Constraint) -> str | None:
    """Returns the origin of the first leaf that fails by itself."""
    for leaf in constraint.slots:
        if _fault(lower(replace(constraint, root=leaf), {}).text, {}):
            return leaf.origin
    return None


@lru_cache(2)
def _spellings(pickled: bytes) -> Spellings:
    spellings: Spellings = pickle.loads(pickled)
    return spellings


@lru_cache(2)
def _engine(pickled: bytes | None) -> LLTokenizer:
    if pickled is None:
        raise SpellingsNeededError
    spellings = _spellings(pickled)
    return engine_for(spellings.of, spellings.end_tokens)


@lru_cache(2)
def _trie(pickled: bytes) -> TokenTrie:
    return TokenTrie(_spellings(pickled))
