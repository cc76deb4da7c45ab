"""Gives sequences their tokens from logits that a device is still computing.

A step waits once, drafts included. Only under grammar text does each guess that proves right cost another wait, as the
mask after it needs the parser.
"""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from mortise_model.reply import Token
from mortise_worker.engine.request import NoFiniteScoreError
from mortise_worker.engine.sequence import Sequence
from mortise_worker.runners.cuda import device
from mortise_worker.runners.cuda.picker import Picker
from mortise_worker.runners.cuda.rows import DraftRows, Row


class DeviceSampler:
    """The CUDA runner's `QueueingSampler`."""

    def __init__(self, picker: Picker) -> None:
        self._picker = picker

    def wanted(self, sequences: list[Sequence]) -> None:
        """Asks for all logits, as no mask is worked out before the step is queued."""

    def extend(self, logits: Tensor, sequences: list[Sequence]) -> None:
        self.begin(logits, [*sequences])()

    def begin(self, logits: Tensor, sequences: list[Sequence | None]) -> Callable[[], None]:
        rows: dict[int, Row] = {}
        drafts: dict[Sequence, DraftRows] = {}
        place = 0
        for sequence in sequences:
            if sequence and sequence.draft:
                drafts[sequence] = DraftRows(sequence, place)
                rows |= drafts[sequence].with_known_masks()
                place += len(sequence.draft)
            elif sequence:
                rows[place] = Row(sequence)
            place += 1
        return self._begin_rows(logits, rows, drafts)

    def _begin_rows(
        self, logits: Tensor, rows: dict[int, Row], drafts: dict[Sequence, DraftRows]
    ) -> Callable[[], None]:
        """Queues the picks from the rows at these places in the logits."""
        wait = self._begin_picks(logits, rows)

        def finish() -> None:
            for (place, (sequence, _)), token in zip(rows.items(), wait(), strict=True):
                if not sequence.done and (sequence not in drafts or drafts[sequence].due == place):
                    _accept(sequence, token)
            if later := {place: row for draft in drafts.values() for place, row in draft.with_known_masks().items()}:
                self._begin_rows(logits, later, drafts)()

        return finish

    def _begin_picks(self, logits: Tensor, rows: dict[int, Row]) -> Callable[[], list[Token | None]]:
        if not rows:
            # Without this wait a long prompt's steps would pile up, and the one that waits for them would seem stuck.
            wait = device.begin_download(logits[:0, 0].float())
            return lambda: list(wait())  # which is empty
        if len(rows) < len(logits):
            logits = logits.index_select(0, device.upload(np.array(list(rows), np.int64), logits.device))
        return self._picker.begin(logits, list(rows.values()))


def _accept(sequence: Sequence, token: Token | None) -> None:
    try:
        if token is None:
            raise NoFiniteScoreError
        sequence.accept(token)
    except Exception as error:
        sequence.fail(error)
