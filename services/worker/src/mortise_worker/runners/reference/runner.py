"""Runs the steps of transformers' model, which applies whatever its family does to embeddings and logits."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray

from mortise_model.files import ModelFiles
from mortise_worker.engine.chunks import PAGE_TOKENS, Chunk, Mask
from mortise_worker.engine.interfaces import Limits, LoadedRunner
from mortise_worker.engine.sampler import HostSampler, Scores
from mortise_worker.model.architecture import Architecture
from mortise_worker.model.checkpoint import TensorSource
from mortise_worker.runners.plan import RunnerPlan
from mortise_worker.runners.precision import Precision, choose_precision
from mortise_worker.runners.reference.attention import ATTENTION, PagedStep, attending
from mortise_worker.runners.reference.lora import Lora, adapted
from mortise_worker.runners.reference.weights import load_weights, weight_bytes
from mortise_worker.settings import ModelSettings


def plan_reference(
    architecture: Architecture, settings: ModelSettings, limits: Limits, device: torch.device
) -> RunnerPlan:
    precision = choose_precision(settings.dtype, device, architecture.stored_dtype)

    def load(checkpoint: TensorSource, page_count: int) -> LoadedRunner[Scores]:
        runner = ReferenceRunner(architecture, checkpoint, precision, device, page_count)
        return LoadedRunner(runner, HostSampler(), limits)

    return RunnerPlan(
        description=f"the reference runner ({device}, {precision})",
        weight_bytes=weight_bytes(architecture, precision, device),
        token_bytes=architecture.cache_bytes_per_token(precision.compute),
        load=load,
    )


class ReferenceRunner:
    def __init__(
        self,
        architecture: Architecture,
        checkpoint: TensorSource,
        precision: Precision,
        device: torch.device,
        page_count: int,
    ) -> None:
        self.vocab_size = architecture.vocab_size
        self.page_count = page_count
        # Joining the attention to a prefix with the rest takes a log-sum-exp, which only the CPU's kernel returns.
        self._share_prefixes = device.type == "cpu"
        self._device = device
        self._dtype = precision.compute
        self._architecture = architecture
        self._calls = architecture.survey.calls
        self._model = load_weights(architecture, checkpoint, precision, device)
        # One for each call. They are left uninitialised, so that the system backs a page only when it is first written.
        self._caches: list[torch.Tensor] = []
        for call in self._calls:
            if call.shares is None:
                shape = (page_count * PAGE_TOKENS, 2, call.key_heads, call.head_size)
                self._caches.append(torch.empty(shape, dtype=precision.compute, device=device))
            else:
                self._caches.append(self._caches[call.shares])

    @torch.inference_mode()
    def step(self, chunks: Sequence[Chunk], wanted: Mask | None = None) -> NDArray[np.float32]:
        tokens = [token for chunk in chunks for token in chunk.tokens]
        positions = [at for chunk in chunks for at in range(chunk.start, chunk.end)]
        ends = accumulate(len(chunk.tokens) for chunk in chunks)
        rows = [row for chunk, end in zip(chunks, ends, strict=True) for row in range(end - chunk.outputs, end)]
        paged = PagedStep(chunks, self._device, self._share_prefixes)
        # Searching each call's packed weights for a `__torch_function__` would take a tenth of a small model's step.
        with (
            torch._C.DisableTorchFunction(),
            attending(paged, zip(self._calls, self._caches, strict=True)),
            adapted(self._model, chunks, self._device),
        ):
            logits = self._model(
                input_ids=torch.tensor([tokens], device=self._device),
                position_ids=torch.tensor([positions], device=self._device),
                use_cache=False,
                logits_to_keep=torch.tensor(rows, dtype=torch.long, device=self._device),
            ).logits
        result: NDArray[np.float32] = logits[0].float().cpu().numpy()
        return result

    def read_adapter(self, files: ModelFiles) -> Lora:
        """Loads an adapter for chunks to name. Any thread may call it."""
        empty = self._architecture.empty_model(ATTENTION, self._dtype)
        layers = {path: empty.get_submodule(path) for path in self._architecture.survey.linears}
        # The head is given only the rows whose logits are wanted.
        shapes = {path: each.weight.shape for path, each in layers.items() if each is not empty.get_output_embeddings()}
        return Lora(files, shapes, self._dtype, self._device)

    @torch.inference_mode()
    def copy_page(self, source: int, target: int) -> None:
        for cache in set(self._caches):
            pages = cache.view(self.page_count, -1)
            pages[target] = pages[source]
