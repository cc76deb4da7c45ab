"""Splits the requests for a shared alias between its versions. Gateways agree without sharing any state."""

import hashlib
import math
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from mortise_gateway.backends.backend import Backend
from mortise_gateway.core.request import Prompt, RawPrompt


def shares_of(versions: Sequence[Backend]) -> dict[Backend, float]:
    """Returns the share of each version that has one. Each canary takes its percentage from the rest, oldest first."""
    steady = [each for each in versions if each.deployment.canary_percent is None]
    weights = {each: float(each.deployment.spec.weight or 0) for each in steady}
    for version in versions:
        if (percent := version.deployment.canary_percent) is not None:
            total = sum(weights.values()) or 1
            weights = {each: weight / total * (100 - percent) for each, weight in weights.items()} | {version: percent}
    total = sum(weights.values())
    return {each: weight / total for each, weight in weights.items() if weight} or {versions[0]: 1.0}


def main_version(versions: Sequence[Backend]) -> Backend:
    """Returns the version with the largest share, for requests that are not split."""
    shares = shares_of(versions)
    return max(shares, key=shares.__getitem__)


def in_turn(versions: Sequence[Backend], prompt: Prompt) -> list[Backend]:
    """Orders the versions for a conversation, by weighted rendezvous hashing.

    When a share grows, conversations move only to that version. One with no worker is woken, and left out if it can be.
    """
    shares, opening = shares_of(versions), _opening(prompt)

    def rank(version: Backend) -> float:
        digest = hashlib.blake2b(version.deployment.name.encode(), key=opening, digest_size=6).digest()
        return -math.log((int.from_bytes(digest) + 0.5) / 2**48) / shares[version]

    ranked = sorted(shares, key=rank)
    if not ranked[0].ready:
        ranked[0].wake()
    return [version for version in ranked if version.ready] or ranked


def _opening(prompt: Prompt) -> bytes:
    """Hashes what the user said first. A system prompt may change at each turn, as with the time."""
    if isinstance(prompt, RawPrompt):
        said: object = prompt.content
    else:
        from_the_user = dropwhile(lambda message: message.role != "user", prompt.messages)
        first_turn = takewhile(lambda message: message.role != "assistant", from_the_user)
        said = [(each.text, [part.url for part in each.attachments]) for each in first_turn if each.role == "user"]
    return hashlib.blake2b(ascii(said).encode(), digest_size=32).digest()
