"""A table of packed masks on the device, from which each sequence of a step takes one row.

An FSM index is uploaded whole when it is first used, and after that a step sends only row numbers. Other masks are
worked out by llguidance's own threads, as Python's would fight over the GIL, and cross as bits. All this happens while
the forward pass runs.
"""

import os

import numpy as np
import torch
from llguidance import LLExecutor
from numpy.typing import NDArray
from torch import Tensor

from mortise_grammar.index import FsmIndex, Tables
from mortise_grammar.matchers import Matcher
from mortise_grammar.spellings import mask_words
from mortise_worker.engine.chunks import Mask
from mortise_worker.engine.sequence import Sequence
from mortise_worker.runners.cuda.device import copy_to, upload
from mortise_worker.runners.cuda.rows import Row

TABLE_BYTES = 256 * 2**20

TableRows = NDArray[np.int64]

_THREADS = min(8, os.cpu_count() or 1)


class MaskTable:
    def __init__(self, vocab_size: int, step_rows: int, device: torch.device, size: int = TABLE_BYTES) -> None:
        words = mask_words(vocab_size)
        # The first rows are for the masks that cross in a step.
        self.bits = torch.empty(step_rows + size // (4 * words), words, dtype=torch.int32, device=device)
        self._free = np.arange(step_rows, len(self.bits), dtype=np.int64)
        # The row of each of an index's masks. The index that was used longest ago comes first.
        self._resident: dict[FsmIndex, TableRows] = {}
        self._executor = LLExecutor(_THREADS)

    def select(self, rows: list[Row]) -> Tensor:
        """Returns each row's place in the table. A sequence whose grammar fails gets an `error`, and any mask."""
        states = [row.fsm_state for row in rows]
        self._keep(dict.fromkeys(state[0] for state in states if state))
        self._update([row.sequence for row, state in zip(rows, states, strict=True) if not state])
        places: list[int] = []
        # By identity, as all free replies have one and the same mask.
        crossing: dict[int, tuple[int, Mask]] = {}
        for row, state in zip(rows, states, strict=True):
            if state and (resident := self._resident.get(state[0])) is not None:
                places.append(resident[state[0].tables.masks[state[1]]])
            else:
                mask = state[0].mask(state[1]) if state else row.sequence.allowed
                places.append(crossing.setdefault(id(mask), (len(crossing), mask))[0])
        if crossing:
            copy_to(self.bits[: len(crossing)], np.array([mask for _, mask in crossing.values()]).view(np.int32))
        return upload(np.array(places, np.int64), self.bits.device)

    def _update(self, sequences: list[Sequence]) -> None:
        """Works out the masks of those that follow grammar text."""
        Matcher.prepare_masks((sequence.matcher for sequence in sequences if sequence.matcher), self._executor)
        for sequence in sequences:
            try:
                sequence.update_mask()
            except Exception as error:
                sequence.fail(error)

    def _keep(self, needed: dict[FsmIndex, None]) -> None:
        """Uploads each needed index that fits beside the others of this step, and evicts the stalest for it."""
        for index in needed:
            if index in self._resident:
                self._resident[index] = self._resident.pop(index)
        for index in [index for index in needed if index not in self._resident]:
            count = index.tables.mask_count
            stale = [other for other in self._resident if other not in needed]
            if count > len(self._free) + sum(len(self._resident[other]) for other in stale):
                continue
            while count > len(self._free):
                self._free = np.concatenate([self._free, self._resident.pop(stale.pop(0))])
            self._upload(index.tables, self._free[:count])
            self._resident[index], self._free = self._free[:count].copy(), self._free[count:]

    def _upload(self, tables: Tables, rows: TableRows) -> None:
        """Writes an index's masks to these rows. Sparse masks cross as they are, and are spread out on the device."""
        device, dense = self.bits.device, len(tables.dense)
        targets = upload(rows, device)
        self.bits.index_copy_(0, targets[:dense], upload(tables.dense.astype(np.int32), device))
        self.bits.index_fill_(0, targets[dense:], 0)
        places = np.repeat(rows[dense:], np.diff(tables.starts)) * self.bits.shape[1] + tables.words
        self.bits.view(-1).index_copy_(0, upload(places, device), upload(tables.bits.astype(np.int32), device))
