"""Loads LoRA adapters into vLLM, which reads them from the folder that the sidecar downloads them to."""

import logging
import secrets

from mortise_common.errors import MortiseError, UnsupportedModelError
from mortise_common.runtime.lifecycle import in_daemon_thread
from mortise_model.adapters import open_adapter
from mortise_proto.v2.worker_pb2 import AdapterSource
from mortise_sidecar.vllm import NoRouteError, Vllm

logger = logging.getLogger(__name__)

_PREFIX = "mortise-adapter-"


async def load(vllm: Vllm, source: AdapterSource) -> str:
    """Loads an adapter, and returns the name that vLLM has for it."""
    files = await in_daemon_thread(lambda: open_adapter(source))
    # vLLM's prefix cache goes by this name, and the files may have changed since the last load.
    name = _PREFIX + secrets.token_hex(8)
    try:
        await vllm.tell("/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(files.folder.resolve())})
    except NoRouteError as error:
        raise UnsupportedModelError(
            f"vLLM needs --enable-lora, VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and the sidecar's files: {error}"
        ) from None
    return name


async def unload(vllm: Vllm, name: str) -> None:
    try:
        await vllm.tell("/v1/unload_lora_adapter", {"lora_name": name})
    except MortiseError as error:
        logger.debug("vLLM did not unload %s: %s", name, error)


async def unload_strays(vllm: Vllm) -> None:
    """Unloads what an earlier sidecar left in a vLLM that has outlived it."""
    for card in (await vllm.ask("/v1/models"))["data"]:
        if card["id"].startswith(_PREFIX):
            await unload(vllm, card["id"])
