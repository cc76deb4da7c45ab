"""Picks a token for each row of logits on the device, and brings them all to the host in one copy.

Each setting means what it does in `engine/sampler.py`, and only the rows that use one pay for it. The random numbers
are another generator's, so a seed repeats a reply on this runner but not on the others.
"""

from collections.abc import Callable
from collections.abc import Sequence as Many
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from mortise_grammar.refusals import Refusal
from mortise_model.reply import Logprobs, Token
from mortise_worker.engine.request import Request, Sampling
from mortise_worker.engine.sequence import Sequence
from mortise_worker.runners.cuda import device
from mortise_worker.runners.cuda.kernels.sampling import apply_masks, race
from mortise_worker.runners.cuda.masks import MaskTable
from mortise_worker.runners.cuda.rows import Row

# For each logit of a full step that draws at a temperature, with the next step queued. Sorting for top_p takes more,
# out of the spare memory.
WORKING_BYTES = 18

Results = NDArray[np.float64]

_LARGEST = float(np.finfo(np.float32).max)


class Picker:
    """Leaves each row's token in `picked` too, from which the runner's next step can read it."""

    def __init__(self, masks: MaskTable, picked: Tensor) -> None:
        self._masks = masks
        self._picked = picked
        self._device = picked.device
        # Turning a long list into an array at every step would take longer than the step.
        self._histories: WeakKeyDictionary[Sequence, NDArray[np.int64]] = WeakKeyDictionary()

    def begin(self, logits: Tensor, rows: list[Row]) -> Callable[[], list[Token | None]]:
        """Queues the work, and returns the function that waits for the tokens.

        That gives None for a row in which no allowed token has a finite logit.
        """
        requests = [row.sequence.request for row in rows]
        reporting = [place for place, request in enumerate(requests) if request.top_logprobs is not None]
        with device.current(self._device):
            scores = apply_masks(logits, self._masks.bits, self._masks.select(rows))
            unadjusted = self._rows(scores, reporting)
            watched = _refusals(logits, scores) if any(request.watch for request in requests) else []
            self._adjust(scores, rows)
            peaks, winners = scores.max(1, keepdim=True)
            self._draw(scores, peaks, winners, rows)
            self._picked[: len(rows), None] = winners
            results = [winners, peaks]
            if reporting:
                most = max(requests[place].top_logprobs or 0 for place in reporting)
                results += _logprobs(unadjusted, self._rows(winners, reporting), most)
            wait = _begin_downloads(results + watched)
        return lambda: _tokens(requests, reporting, *wait())

    def _adjust(self, scores: Tensor, rows: list[Row]) -> None:
        if not (places := [place for place, row in enumerate(rows) if row.sequence.request.sampling.adjusts]):
            return
        rows = [rows[place] for place in places]
        settings = [row.sequence.request.sampling for row in rows]
        given = self._rows(scores, places)
        # Worked out in doubles and then clipped, so that no setting bans a token or allows one.
        values = given.double()
        if any(repeats := [sampling.repetition_penalty not in (0, 1) for sampling in settings]):
            seen = [self._history(row) if on else () for row, on in zip(rows, repeats, strict=True)]
            penalty = self._column([sampling.repetition_penalty or 1 for sampling in settings], np.float64)
            lowered = torch.where(values > 0, values / penalty, values * penalty)
            values = torch.where(self._tally(values, seen) > 0, lowered, values).clamp_(-_LARGEST, _LARGEST)
        if any(sampling.frequency_penalty or sampling.presence_penalty for sampling in settings):
            counts = self._tally(values, [self._history(row)[len(row.sequence.request.prompt) :] for row in rows])
            frequency = self._column([sampling.frequency_penalty for sampling in settings], np.float64)
            presence = self._column([sampling.presence_penalty for sampling in settings], np.float64)
            values = values.sub_(counts * frequency + counts.sign() * presence).clamp_(-_LARGEST, _LARGEST)
        if biases := [bias for sampling in settings for bias in sampling.logit_bias.values()]:
            values += self._tally(values, [list(sampling.logit_bias) for sampling in settings], biases)
        adjusted = values.clamp_(-_LARGEST, _LARGEST).float().masked_fill_(given.isneginf(), -torch.inf)
        scores.index_copy_(0, self._upload(places, np.int64), adjusted)

    def _draw(self, scores: Tensor, peaks: Tensor, winners: Tensor, rows: list[Row]) -> None:
        """Replaces the winners of the rows that are not greedy."""
        settings = [row.sequence.request.sampling for row in rows]
        if not (drawn := [place for place, one in enumerate(settings) if one.temperature and one.top_k != 1]):
            return
        settings, places = [settings[place] for place in drawn], self._upload(drawn, np.int64)
        temperature = self._column([min(max(sampling.temperature, 1e-37), _LARGEST) for sampling in settings])
        weights = scores.index_select(0, places).sub_(peaks.index_select(0, places)).div_(temperature).exp_()
        streams = [(one.seed, one.choice, rows[place].position) for place, one in zip(drawn, settings, strict=True)]
        keys = device.upload(np.array(streams, np.uint64).view(np.int64), self._device)
        winners.index_copy_(0, places, race(weights, self._least_weights(weights, settings), keys))

    def _least_weights(self, weights: Tensor, settings: list[Sampling]) -> Tensor:
        """Returns for each row what a token must weigh to pass top_k, top_p and min_p."""
        width = weights.shape[1]
        least = self._column([sampling.min_p for sampling in settings])
        if not (rows := [row for row, one in enumerate(settings) if 0 < one.top_k < width or 0 < one.top_p < 1]):
            return least
        settings, places = [settings[row] for row in rows], self._upload(rows, np.int64)
        ranks = [min(sampling.top_k or width, width) for sampling in settings]
        rivals = weights.index_select(0, places)
        ranked = rivals.topk(max(ranks)).values if max(ranks) < width else rivals.sort(descending=True).values
        last = self._column(ranks, np.int64) - 1
        sums = ranked.cumsum(1, dtype=torch.float64)
        share = self._column([one.top_p if 0 < one.top_p < 1 else np.inf for one in settings], np.float64)
        last = last.minimum((sums < share * sums.gather(1, last)).sum(1, keepdim=True))
        return least.index_copy_(0, places, least.index_select(0, places).maximum(ranked.gather(1, last)))

    def _tally(self, like: Tensor, tokens: Many[Any], amounts: list[float] | None = None) -> Tensor:
        """Adds up an amount, or 1, for each of each row's tokens."""
        flat = [np.asarray(ids, np.int64) + row * like.shape[1] for row, ids in enumerate(tokens)]
        places = device.upload(np.concatenate(flat), self._device)
        added = self._upload(amounts, np.float64) if amounts else like.new_ones(len(places))
        return like.new_zeros(like.numel()).index_add_(0, places, added).view_as(like)

    def _history(self, row: Row) -> NDArray[np.int64]:
        sequence = row.sequence
        known = self._histories.get(sequence, np.empty(0, np.int64))
        if newer := sequence.tokens[len(known) :]:
            known = self._histories[sequence] = np.concatenate([known, newer])
        return np.concatenate([known, row.drafted]) if row.drafted else known

    def _rows(self, tensor: Tensor, rows: list[int]) -> Tensor:
        return tensor.index_select(0, self._upload(rows, np.int64)) if rows else tensor[:0]

    def _column(self, values: Many[float], dtype: DTypeLike = np.float32) -> Tensor:
        return self._upload(values, dtype)[:, None]

    def _upload(self, values: Many[float], dtype: DTypeLike) -> Tensor:
        return device.upload(np.array(values, dtype), self._device)


def _refusals(logits: Tensor, scores: Tensor) -> list[Tensor]:
    """Returns each row's likeliest token and, where the mask refuses that, the probability of all that it refuses."""
    likeliest = logits.argmax(1, keepdim=True)
    taken = logits.softmax(1, dtype=torch.float32).mul_(scores.isneginf()).sum(1, keepdim=True)
    return [likeliest, taken.mul_(scores.gather(1, likeliest).isneginf())]


def _logprobs(scores: Tensor, winners: Tensor, alternatives: int) -> list[Tensor]:
    """Returns the winners' logprobs, each row's highest logprobs, and the tokens that have those."""
    peaks = scores.amax(1, keepdim=True)
    log_total = (scores - peaks).exp_().sum(1, keepdim=True).log_()
    top, tokens = scores.topk(min(alternatives, scores.shape[1]))
    return [*(part.double() - peaks - log_total for part in (scores.gather(1, winners), top)), tokens]


def _begin_downloads(tensors: list[Tensor]) -> Callable[[], list[Results]]:
    """Downloads the tensors in one copy, as doubles, which hold token ids exactly."""
    wait = device.begin_download(torch.cat([tensor.double().flatten() for tensor in tensors]))
    ends, shapes = np.cumsum([tensor.numel() for tensor in tensors[:-1]]), [tensor.shape for tensor in tensors]
    return lambda: [part.reshape(shape) for part, shape in zip(np.split(wait(), ends), shapes, strict=True)]


def _tokens(
    requests: list[Request], reporting: list[int], ids: Results, peaks: Results, *reports: Results
) -> list[Token | None]:
    """Reads the results. The `reports` are those of `_logprobs` and then of `_refusals`, if any row asked for them."""
    tokens = [Token(token) for token in ids[:, 0].astype(int).tolist()]
    if any(request.watch for request in requests):
        likeliest, taken = reports[-2][:, 0].astype(int).tolist(), reports[-1][:, 0].tolist()
        for token, request, refused, probability in zip(tokens, requests, likeliest, taken, strict=True):
            if request.watch and probability > 0:
                token.refusal = Refusal(refused, probability)
    for place, (own,), top_logprobs, top_tokens in zip(reporting, *reports[:3], strict=True) if reporting else ():
        count = min(requests[place].top_logprobs or 0, np.isfinite(top_logprobs).sum())
        alternatives = top_tokens[:count].astype(int).tolist()
        tokens[place].logprobs = Logprobs(float(own), alternatives, top_logprobs[:count].tolist())
    return [token if peak > -np.inf else None for token, peak in zip(tokens, peaks[:, 0].tolist(), strict=True)]
