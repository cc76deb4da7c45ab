from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def byte_tokenizer(specials, merges=()):
    """The 256 bytes, then a token for each pair of characters in `merges`, then the control tokens."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *merges]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, list(map(tuple, merges))))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    return tokenizer
