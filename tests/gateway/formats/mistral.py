"""Mistral's real v3 tokenizer, which mistral-common ships as SentencePiece, in the form of a `tokenizer.json`."""

from functools import cache
from importlib.resources import files

from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

V3_FILE = str(files("mistral_common") / "data" / "mistral_instruct_tokenizer_240323.model.v3")
SPACE = "\u2581"


@cache
def v3_tokenizer(legacy=False):
    """A legacy conversion adds a space after every control token, and a newer one only at the very start."""
    source = SentencePieceProcessor(model_file=V3_FILE)
    ids = {source.id_to_piece(token): token for token in range(source.vocab_size())}
    by_score = sorted(ids, key=lambda piece: -source.get_score(ids[piece]))
    splits = ((piece[:cut], piece[cut:]) for piece in by_score for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in ids and right in ids]

    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if legacy:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()])
    controls = [piece for piece, token in ids.items() if source.is_control(token) or source.is_unknown(token)]
    tokenizer.add_special_tokens([AddedToken(piece, normalized=False) for piece in controls])
    return tokenizer
