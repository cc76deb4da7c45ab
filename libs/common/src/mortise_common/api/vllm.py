"""The settings of `engine: vllm`."""

import re
from typing import Annotated

from pydantic import Field, StringConstraints, field_validator

from mortise_common.api.manifest import Manifest, Positive, cel

_OUR_FLAGS = "args may not set host, port, uds or structured-outputs-config, on which the sidecar depends"
# vLLM reads `_` as `-`, and `--flag.key` as a key of that flag's JSON.
_OUR_FLAG = r"^--(host|port|uds|structured[-_]outputs[-_]config)($|[=.])"


class Vllm(Manifest):
    model_config = cel(
        (f"!has(self.args) || self.args.all(arg, !arg.matches('{_OUR_FLAG}'))", _OUR_FLAGS),
        (
            "self.tensorParallelSize * self.pipelineParallelSize % self.?nodes.orValue(1) == 0",
            "tensorParallelSize times pipelineParallelSize must be a multiple of nodes",
        ),
    )

    image: str | None = Field(default=None, pattern=r"^\S+$")
    """vLLM's image. By default, the chart's."""
    tensor_parallel_size: Positive = 1
    """Each layer is split over this many GPUs."""
    pipeline_parallel_size: Positive = 1
    """The layers are split into this many stages. A worker needs the product of the two sizes in GPUs."""
    nodes: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Pods for each worker, among which its GPUs are divided. More than one needs LeaderWorkerSet."""
    quantization: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9_-]*$", max_length=64)
    """Such as `awq`, `gptq` or `fp8`. By default, what the model's config.json says."""
    args: list[Annotated[str, StringConstraints(max_length=4096)]] = Field(default=[], max_length=128)
    """More arguments for `vllm serve`, one word each. They override those that the operator derives."""

    @field_validator("args")
    @classmethod
    def _leave_our_flags(cls, args: list[str]) -> list[str]:
        if any(re.match(_OUR_FLAG.replace("$", r"\Z"), arg) for arg in args):
            raise ValueError(_OUR_FLAGS)
        return args
