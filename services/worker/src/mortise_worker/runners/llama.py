"""The models that the tuned runners compute themselves: Llama's layer, and what its relatives change in it."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from mortise_worker.model.architecture import Architecture
from mortise_worker.runners.plan import UnsuitedError

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")


def require_llama(architecture: Architecture) -> None:
    config = architecture.config
    if config.model_type not in _FAMILIES:
        raise UnsuitedError(f"it does not know models of type {config.model_type!r}")
    if config.hidden_act != "silu":
        raise UnsuitedError(f"it lacks the activation {config.hidden_act!r}")


@dataclass(frozen=True)
class Layout:
    # Of each tensor that the checkpoint must have, by its name there.
    shapes: dict[str, tuple[int, ...]]
    frequencies: Tensor
    rotary_scale: float
    # For each layer.
    windows: list[int | None]
    rotates: list[bool]

    @classmethod
    def of(cls, architecture: Architecture) -> Self:
        """Asks transformers' own model which tensors there are and what each layer does, as the families differ."""
        config, model = architecture.config, architecture.empty_model()
        shapes = {f"model.{name}": tuple(empty.shape) for name, empty in model.named_parameters()}
        if not config.tie_word_embeddings:
            shapes["lm_head.weight"] = shapes["model.embed_tokens.weight"]
        attentions = [layer.self_attn for layer in model.layers]
        common_window = config.sliding_window if config.model_type == "mistral" else None
        return cls(
            shapes=shapes,
            frequencies=model.rotary_emb.inv_freq,
            rotary_scale=model.rotary_emb.attention_scaling,
            windows=[getattr(attention, "sliding_window", common_window) for attention in attentions],
            rotates=[bool(getattr(attention, "use_rope", True)) for attention in attentions],
        )
