"""The wrapping of all that is cached: compressed, and with a checksum that binds it to its key."""

import hashlib

import zstandard

from mortise_common.errors import MortiseError

MOST_BYTES = 64 * 2**20

_CHECKSUM_BYTES = 32


class CorruptArtifactError(MortiseError):
    """What the cache holds is damaged, or was made for something else."""


def seal(content: bytes, key: str) -> bytes:
    packed = zstandard.compress(content, 3)
    return _checksum(packed, key) + packed


def unseal(data: bytes, key: str) -> bytes:
    checksum, packed = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if checksum != _checksum(packed, key):
        raise CorruptArtifactError("its checksum does not match")
    try:
        if not 0 <= zstandard.frame_content_size(packed) <= MOST_BYTES:
            raise CorruptArtifactError("it is too large")
        return zstandard.decompress(packed)
    except zstandard.ZstdError as error:
        raise CorruptArtifactError(str(error)) from None


def _checksum(packed: bytes, key: str) -> bytes:
    return hashlib.sha256(key.encode() + b"\0" + packed).digest()
