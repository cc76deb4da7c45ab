"""Picks a token from one row of logits.

The noise for a token depends on the seed, the choice, the position and the token's id alone. The highest noisy score
wins (the Gumbel-max trick), so the rounding that differs from batch to batch changes a reply only at a near tie.
"""

import numpy as np
from numpy.typing import NDArray

from mortise_worker.engine.request import GenerationError, Logprobs, Request, Sampling, Token

Ids = NDArray[np.intp]
Scores = NDArray[np.float64]


def sample(logits: NDArray[np.float32], allowed: Ids, request: Request, tokens: list[int]) -> Token:
    """`allowed` is sorted. `tokens` holds the prompt and the reply so far."""
    sampling = request.sampling
    # Doubles, so that no temperature or penalty that fits a float can overflow them.
    scores = logits.take(allowed).astype(np.float64)
    if not (finite := np.isfinite(scores)).all():
        allowed, scores = allowed[finite], scores[finite]
    if not len(allowed):
        raise GenerationError("the model gave no finite score to any allowed token: try another --dtype")

    adjusted = _adjust(scores.copy(), allowed, request, tokens)
    if sampling.temperature == 0 or sampling.top_k == 1:
        winner = int(adjusted.argmax())
    else:
        adjusted = (adjusted - adjusted.max()) / sampling.temperature
        kept = np.flatnonzero(adjusted >= _lowest_kept(adjusted, sampling))
        noise = _noise(sampling, len(tokens) - len(request.prompt), allowed[kept])
        winner = int(kept[(adjusted[kept] + noise).argmax()])

    logprobs = None if request.top_logprobs is None else _logprobs(scores, allowed, winner, request.top_logprobs)
    return Token(int(allowed[winner]), logprobs=logprobs)


def _adjust(scores: Scores, allowed: Ids, request: Request, tokens: list[int]) -> Scores:
    sampling = request.sampling
    if (penalty := sampling.repetition_penalty) not in (0, 1):
        places, _ = _locate(allowed, np.unique(tokens))
        scores[places] *= np.where(scores[places] > 0, 1 / penalty, penalty)
    if sampling.frequency_penalty or sampling.presence_penalty:
        seen, counts = np.unique(np.array(tokens[len(request.prompt) :], np.intp), return_counts=True)
        places, found = _locate(allowed, seen)
        scores[places] -= counts[found] * sampling.frequency_penalty + sampling.presence_penalty
    if bias := sampling.logit_bias:
        places, found = _locate(allowed, np.fromiter(bias, np.intp))
        scores[places] += np.fromiter(bias.values(), np.float64)[found]
    return scores


def _locate(allowed: Ids, ids: Ids) -> tuple[Ids, NDArray[np.bool_]]:
    """The places in `allowed` of the ids that it has, and which ids those are."""
    places = np.minimum(allowed.searchsorted(ids), len(allowed) - 1)
    found = allowed[places] == ids
    return places[found], found


def _lowest_kept(scores: Scores, sampling: Sampling) -> float:
    """Applies top_k, top_p and min_p, in that order, to scores whose maximum is zero."""
    lowest = -np.inf
    if 0 < sampling.top_k < len(scores):
        scores = np.partition(scores, -sampling.top_k)[-sampling.top_k :]
        lowest = scores[0]
    if 0 < sampling.top_p < 1:
        ranked = np.sort(scores)[::-1]
        mass = np.exp(ranked).cumsum()
        lowest = ranked[mass.searchsorted(sampling.top_p * mass[-1])]
    if sampling.min_p:
        lowest = max(lowest, np.log(sampling.min_p))
    return float(lowest)


def _noise(sampling: Sampling, position: int, ids: Ids) -> Scores:
    random = np.random.default_rng(np.random.SeedSequence(sampling.seed, spawn_key=(sampling.choice, position)))
    with np.errstate(divide="ignore"):
        return -np.log(-np.log(random.random(int(ids[-1]) + 1)[ids]))


def _logprobs(scores: Scores, allowed: Ids, winner: int, alternatives: int) -> Logprobs:
    scores = scores - scores.max()
    scores -= np.log(np.exp(scores).sum())
    count = min(alternatives, len(scores))
    top = np.sort(np.argpartition(-scores, count - 1)[:count])
    top = top[np.argsort(-scores[top], kind="stable")]
    return Logprobs(float(scores[winner]), allowed[top].tolist(), scores[top].tolist())
