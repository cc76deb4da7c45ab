from functools import cache

from mortise_grammar.constraint import Constraint
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2 import model_pb2
from mortise_proto.v2.compiler_pb2 import CompileRequest
from tests.support.tokenizers import byte_tokenizer


@cache
def small_vocabulary(end="<end>"):
    """The 256 bytes and three control tokens, which take no time to read."""
    tokenizer = byte_tokenizer(["<end>", "<stop>", "<call>"])
    return Vocabulary(tokenizer.to_str(), [tokenizer.token_to_id(end)], tokenizer.get_vocab_size())


def request_for(root, vocabulary=None, whitespace="fixed", **fields):
    vocabulary = vocabulary or small_vocabulary()
    return CompileRequest(
        constraint=Constraint(root, whitespace).encode(),
        tokenizer_digest=vocabulary.digest,
        tokenizer=model_pb2.Tokenizer(
            definition=vocabulary.definition, end_tokens=vocabulary.end_tokens, vocab_size=vocabulary.size
        ),
        **fields,
    )
