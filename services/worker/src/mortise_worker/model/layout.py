"""Describes a model's layers once, for the runners that compute them without transformers.

`features_of` says what a runner must be able to compute, from config.json alone, and each runner lists the features
that it supports. A feature that is added here is therefore refused by every runner until it is implemented there.
`Layout` then names each weight and says what each layer does. It is plain data, and needs no torch to be read.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mortise_common.errors import UnsupportedModelError

if TYPE_CHECKING:
    from mortise_worker.model.architecture import Architecture


class Feature(NamedTuple):
    part: str
    kind: str


RMS_NORM = Feature("norm", "rms")
DENSE = Feature("feed-forward block", "dense")
SILU = Feature("activation", "silu")
GELU = Feature("activation", "gelu_pytorch_tanh")
EXPERTS = Feature("feed-forward block", "experts")
OFFSET_NORM = Feature("norm", "rms with an offset")
OUTPUT_NORMS = Feature("norm", "of each block's output")
MULTIPLIERS = Feature("scale", "multipliers")
SOFT_CAPS = Feature("scale", "soft caps")
LOCAL_ROTARY = Feature("rotation", "of its own in layers with a window")

_GEMMA_2 = [OFFSET_NORM, OUTPUT_NORMS, DENSE, MULTIPLIERS, SOFT_CAPS]
_FAMILIES = {
    **{family: [RMS_NORM, DENSE] for family in ("llama", "mistral", "qwen2", "qwen3", "smollm3")},
    "granite": [RMS_NORM, DENSE, MULTIPLIERS],
    "granitemoe": [RMS_NORM, EXPERTS, MULTIPLIERS],
    "gemma": [OFFSET_NORM, DENSE, MULTIPLIERS],
    "gemma2": _GEMMA_2,
    **{family: [*_GEMMA_2, LOCAL_ROTARY] for family in ("gemma3", "gemma3_text")},
}


def features_of(architecture: "Architecture") -> list[Feature] | None:
    """Returns what the model's layers compute, or None for a family that `Layout` cannot describe."""
    if (features := _FAMILIES.get(architecture.config.model_type)) is None:
        return None
    return [*features, _activation(architecture.config.get_text_config())]


class Weight(NamedTuple):
    """A tensor, by its name in transformers' model. Only a Llama-like checkpoint is sure to use the same name."""

    name: str
    shape: tuple[int, ...]


class Projection(NamedTuple):
    weight: Weight
    bias: Weight | None


@dataclass(frozen=True)
class Attention:
    norm: Weight
    query_key_value: list[Projection]
    # The norms of each query head and each key head, or neither.
    query_norm: Weight | None
    key_norm: Weight | None
    rotates: bool
    # How many tokens each one attends to, itself included. None for all.
    window: int | None
    output: Projection
    output_norm: Weight | None = None


@dataclass(frozen=True)
class FeedForward:
    """Computes `down(activation(gate(x)) * up(x))`.

    With a router, each weight is a stack with a matrix for each expert, and `gate_up` is one whose gates come first.
    A token goes to the experts that the router scores highest, and their results are weighed by a softmax of those.
    """

    norm: Weight
    gate_up: list[Projection]
    down: Projection
    output_norm: Weight | None = None
    router: Projection | None = None


@dataclass(frozen=True)
class Layer:
    """Each of the two blocks norms its input, and its result is added to that input."""

    attention: Attention
    feed_forward: FeedForward


class Rotary(NamedTuple):
    frequencies: list[float]
    scale: float


@dataclass(frozen=True)
class Layout:
    embedding: Weight
    layers: list[Layer]
    final_norm: Weight
    # None where the embedding is the output head too.
    head: Weight | None
    heads: int
    key_heads: int
    head_size: int
    norm_epsilon: float
    rotary: Rotary
    # That of the layers with a window, where it is not the one above.
    local_rotary: Rotary | None = None
    activation: Feature = SILU
    experts_per_token: int = 0
    # Added to the weights of every norm.
    norm_offset: float = 0
    # These multiply the embedding, the queries, each block's result and the logits. None is `head_size ** -0.5`.
    embedding_scale: float = 1
    query_scale: float | None = None
    residual_scale: float = 1
    logit_scale: float = 1
    # Attention's scores, and the logits, become `cap * tanh(x / cap)`.
    score_cap: float | None = None
    logit_cap: float | None = None

    @classmethod
    def of(cls, architecture: "Architecture") -> Self:
        """Reads the layout off transformers' own model, which knows how the families differ."""
        whole = architecture.empty_model()
        config, calls = architecture.config.get_text_config(), architecture.survey.calls
        model, features = whole.get_decoder(), features_of(architecture) or []
        path = next(name for name, module in whole.named_modules() if module is model)
        unused = {name: Weight(name, tuple(empty.shape)) for name, empty in model.named_parameters(prefix=path)}
        embedding = unused.pop(f"{path}.embed_tokens.weight")
        layers = [
            _take_layer(unused, f"{path}.layers.{index}", layer.self_attn, call.window, features)
            for index, (layer, call) in enumerate(zip(model.layers, calls, strict=True))
        ]
        final_norm = unused.pop(f"{path}.norm.weight")
        if unused:
            raise UnsupportedModelError(f"only the reference runner has a use for the weight {next(iter(unused))}")
        rotary, *local = _rotaries(model.rotary_emb)
        if any(2 * len(each.frequencies) != calls[0].head_size for each in (rotary, *local)):
            raise UnsupportedModelError("the model rotates only a part of each head, which its family does not")

        def option(feature: Feature, owner: Any, name: str, default: Any) -> Any:
            # A config keeps whatever keys its file has, so only the family says whether one counts.
            return getattr(owner, name, default) if feature in features else default

        return cls(
            embedding=embedding,
            layers=layers,
            final_norm=final_norm,
            head=None if architecture.config.tie_word_embeddings else Weight("lm_head.weight", embedding.shape),
            heads=calls[0].heads,
            key_heads=calls[0].key_heads,
            head_size=calls[0].head_size,
            norm_epsilon=config.rms_norm_eps,
            rotary=rotary,
            local_rotary=local[0] if local else None,
            activation=_activation(config),
            experts_per_token=option(EXPERTS, config, "num_experts_per_tok", 0),
            norm_offset=1.0 if OFFSET_NORM in features else 0.0,
            embedding_scale=getattr(
                model.embed_tokens, "scalar_embed_scale", getattr(model, "embedding_multiplier", 1)
            ),
            query_scale=model.layers[0].self_attn.scaling,
            residual_scale=getattr(model.layers[0], "residual_multiplier", 1),
            logit_scale=1 / option(MULTIPLIERS, config, "logits_scaling", 1),
            score_cap=option(SOFT_CAPS, config, "attn_logit_softcapping", None),
            logit_cap=option(SOFT_CAPS, architecture.config, "final_logit_softcapping", None),
        )


def _activation(config: Any) -> Feature:
    name = config.hidden_activation if config.model_type in ("gemma2", "gemma3_text") else config.hidden_act
    return Feature("activation", name)


def _rotaries(module: Any) -> list[Rotary]:
    """Returns the model's rotation, and then that of its layers with a window if those have their own."""
    return [
        Rotary(getattr(module, f"{kind}inv_freq").tolist(), getattr(module, f"{kind}attention_scaling"))
        for kind in ("", "full_attention_", "sliding_attention_")
        if hasattr(module, f"{kind}inv_freq")
    ]


def _take_layer(
    unused: dict[str, Weight], path: str, attention: Any, window: int | None, features: list[Feature]
) -> Layer:
    """Describes the layer that has this attention module, and removes its weights from `unused`."""

    def take(name: str) -> Weight:
        return unused.pop(f"{path}.{name}")

    def projection(name: str) -> Projection:
        return Projection(take(f"{name}.weight"), unused.pop(f"{path}.{name}.bias", None))

    # Llama's name for the norm before the feed-forward block is Gemma 2's for the one after attention.
    between, norms_outputs = take("post_attention_layernorm.weight"), OUTPUT_NORMS in features
    if EXPERTS in features:
        gate_up, down = (
            Projection(take(f"block_sparse_moe.experts.{name}_proj"), None) for name in ("gate_up", "down")
        )
        feed_forward = FeedForward(between, [gate_up], down, router=projection("block_sparse_moe.router"))
    else:
        feed_forward = FeedForward(
            norm=take("pre_feedforward_layernorm.weight") if norms_outputs else between,
            gate_up=[projection("mlp.gate_proj"), projection("mlp.up_proj")],
            down=projection("mlp.down_proj"),
            output_norm=take("post_feedforward_layernorm.weight") if norms_outputs else None,
        )
    return Layer(
        Attention(
            norm=take("input_layernorm.weight"),
            query_key_value=[projection(f"self_attn.{part}_proj") for part in "qkv"],
            query_norm=unused.pop(f"{path}.self_attn.q_norm.weight", None),
            key_norm=unused.pop(f"{path}.self_attn.k_norm.weight", None),
            rotates=bool(getattr(attention, "use_rope", True)),
            window=window,
            output=projection("self_attn.o_proj"),
            output_norm=between if norms_outputs else None,
        ),
        feed_forward,
    )
