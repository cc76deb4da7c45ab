"""The worker's flags, as a value."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelSettings:
    """The settings of the model and its runner. One that is None is chosen to suit the model and the machine."""

    model: str
    revision: str | None = None
    dtype: str = "auto"
    quantization: str | None = None
    device: str | None = None
    runner: str = "auto"
    instruction_set: str | None = None
    context_length: int | None = None
    max_batch_size: int | None = None
    max_batch_tokens: int | None = None
    draft_tokens: int | None = None
    kv_cache_size: int | None = None
    threads: int | None = None
