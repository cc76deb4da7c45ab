"""Finds out what a transformers model does, by running three tokens through it with stand-ins for its weights.

The families differ in their code more than in their configs, so the code is what is asked. The run shows each call for
attention with its shapes and its window, which weights text needs, and whether the paged cache can serve the model
at all. It takes a fraction of a second and almost no memory, whatever the model's size.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

SURVEY = "mortise_survey"
# A matrix may be packed, as the model only multiplies by it. A table is an embedding that is only looked up.
Role = Literal["matrix", "table", "other"]
_HONOURED_OPTIONS = {"scaling", "sliding_window", "softcap", "s_aux"}
# Models pass these on to every attention function, and in inference none of them changes the result.
_IRRELEVANT_OPTIONS = {
    "dropout",
    "position_ids",
    "use_cache",
    "cache_position",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
    "logits_to_keep",
    "return_dict",
}


class UnservableError(Exception):
    """Says what a model does that the paged cache cannot serve."""


@dataclass(frozen=True)
class AttentionCall:
    heads: int
    key_heads: int
    head_size: int
    # How many tokens each one attends to, itself included. None for all.
    window: int | None
    # The earlier call whose keys and values this one reads. None if it stores its own.
    shares: int | None = None


class WeightUse(NamedTuple):
    # With no memory behind it. A tied weight is the same object in each of its uses.
    empty: Tensor
    role: Role


@dataclass(frozen=True)
class Survey:
    # In the order in which a step makes them.
    calls: list[AttentionCall]
    # The paths of the modules that text needs, which leaves out those for images and sound.
    needed: frozenset[str]
    # The paths of the linear layers that may be packed, as the model only ever calls them.
    linears: frozenset[str]
    # The weights of the needed modules.
    weights: list[WeightUse]

    @classmethod
    def of(cls, model: Any) -> Self:
        """Surveys, and uses up, an empty model that was built with the attention implementation `SURVEY`."""
        empty = {path: list(module.parameters(recurse=False)) for path, module in model.named_modules()}
        linears = _put_in_stand_ins(model)
        used = set(model.get_decoder().modules())
        for module in model.modules():
            module.register_forward_pre_hook(lambda module, _: used.add(module))

        # A step is one row of tokens from many sequences. So but for attention, what becomes of a token must depend
        # only on its id and its position: not on its neighbours, nor on its place in the row.
        calls, as_last = _run(model, tokens=[1, 2, 3], first_position=5, watched=2)
        _, as_first = _run(model, tokens=[3, 1, 2], first_position=7, watched=0)
        if not calls:
            raise UnservableError("its code does not use transformers' attention interface")
        if not all((one - other).norm() <= 1e-3 * one.norm() for one, other in zip(as_last, as_first, strict=True)):
            raise UnservableError("its tokens depend on each other, or on their place, outside of attention")

        needed = {path: module for path, module in model.named_modules() if module in used}
        packed = frozenset(path for path in needed.keys() & linears.keys() if not linears[path].was_read)
        weights = []
        for path, module in needed.items():
            role: Role = "table" if type(module) is nn.Embedding else "other"
            if path in packed or is_experts(module):
                role = "matrix"
            weights += [WeightUse(weight, role) for weight in empty[path]]
        return cls(calls, frozenset(needed), packed, weights)


def is_experts(module: nn.Module) -> bool:
    """Whether this is a layer of experts in transformers' common form, with their matrices stacked."""
    return hasattr(module, "_apply_gate") and hasattr(module, "is_transposed")


def check_options(options: dict[str, Any]) -> None:
    """Refuses an argument of an attention function that the worker would otherwise drop."""
    for name in sorted(options.keys() - _HONOURED_OPTIONS - _IRRELEVANT_OPTIONS):
        if options[name] is not None and (name != "is_causal" or not options[name]):
            raise UnservableError(f"its attention takes the argument {name!r}")


@dataclass
class _Record:
    calls: list[AttentionCall] = field(default_factory=list)
    queries: list[Tensor] = field(default_factory=list)
    states: list[tuple[Tensor, Tensor]] = field(default_factory=list)


# Not an argument, as some families pass none on to their attention.
_record: ContextVar[_Record] = ContextVar("record")


@dataclass(frozen=True)
class _Mask:
    """Stands in for a mask. A model that computes with its mask fails on this, and so is refused."""

    window: int | None


@torch.inference_mode()
def _run(model: Any, tokens: list[int], first_position: int, watched: int) -> tuple[list[AttentionCall], list[Tensor]]:
    """Returns the calls for attention, and the watched token's logits and queries."""
    record = _Record()
    _record.set(record)
    logits = model(
        input_ids=torch.tensor([tokens]),
        position_ids=first_position + torch.arange(len(tokens))[None],
        use_cache=False,
        logits_to_keep=torch.tensor([watched]),
    ).logits
    if logits.shape[:-1] != (1, 1):
        raise UnservableError("it cannot compute the logits of chosen tokens only")
    return record.calls, [logits, *(query[:, :, watched] for query in record.queries)]


def _describe_mask(
    *, mask_function: Callable[..., Any], use_vmap: bool = False, local_size: int | None = None, **_: Any
) -> _Mask:
    def sees(query: int, key: int) -> bool:
        return bool(mask_function(*torch.tensor([0, 0, query, key])))

    # Transformers asks for vmap when a model has laid a pattern of its own over the mask.
    if use_vmap or sees(0, 1):
        raise UnservableError("its attention is not simply causal")
    if local_size and not (sees(local_size, 1) and not sees(local_size, 0)):
        raise UnservableError("its attention is local, but not in a sliding window")
    return _Mask(local_size)


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """Records the call. Each token attends only to itself, so that nothing passes between tokens here."""
    record = _record.get()
    check_options(options)
    if not isinstance(attention_mask, _Mask) or not getattr(module, "is_causal", True):
        raise UnservableError("its attention is not simply causal")
    if key.shape[2] != query.shape[2] or value.shape[1] != key.shape[1] or value.shape[3] > key.shape[3]:
        raise UnservableError("its keys and values do not have the shapes that the cache holds")
    same = (place for place, states in enumerate(record.states) if states[0] is key and states[1] is value)
    # The window is the mask's, since not every family also passes it as an argument.
    call = AttentionCall(query.shape[1], key.shape[1], key.shape[3], attention_mask.window, next(same, None))
    record.calls.append(call)
    record.queries.append(query)
    record.states.append((key, value))
    return value.repeat_interleave(call.heads // call.key_heads, dim=1).transpose(1, 2).contiguous(), None


class _Linear(nn.Module):
    """Stands in for a linear layer, and notes whether the model reads its weight."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features, self.bias = linear.in_features, linear.out_features, None
        self.was_read = False

    @property
    def weight(self) -> Tensor:
        self.was_read = True
        return _noise(torch.Size([self.out_features, self.in_features]))

    def forward(self, rows: Tensor) -> Tensor:
        return rows[..., torch.arange(self.out_features) % self.in_features].tanh()


def _put_in_stand_ins(model: nn.Module) -> dict[str, _Linear]:
    """Makes an empty model runnable, and returns the stand-ins for its linear layers by their paths."""
    linears = {}
    for path, module in list(model.named_modules()):
        if type(module) is nn.Linear:
            linears[path] = _Linear(module)
            model.set_submodule(path, linears[path])
            continue
        if is_experts(module):
            module.forward = lambda rows, _, weights: rows.tanh() * weights.sum(dim=-1, keepdim=True)
        for name, empty in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(_noise(empty.shape).to(empty.dtype), requires_grad=False))
        for name, empty in list(module.named_buffers(recurse=False)):
            if empty.is_meta:
                setattr(module, name, torch.ones(empty.shape, dtype=empty.dtype))
    return linears


def _noise(shape: torch.Size) -> Tensor:
    """Returns a random tensor whose rows overlap in memory, so that even the largest takes little."""
    numbers = torch.randn(sum(shape) + 1, generator=torch.Generator().manual_seed(0))
    return numbers.as_strided(shape, [1] * len(shape))


AttentionInterface.register(SURVEY, _attention)
AttentionMaskInterface.register(SURVEY, _describe_mask)
