"""Finds a model's files in a folder, in the cache, on the hub or in S3, and downloads only what is read."""

import json
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors, hf_hub_download, try_to_load_from_cache

from mortise_common.errors import ModelNotFoundError, StartupError, UnsupportedModelError
from mortise_model import s3

logger = logging.getLogger(__name__)

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

_HUB_TIMEOUT_SECONDS = 10
# By the ending of a file that a model has in the place of config.json.
_INSTEAD_OF_CONFIG = {
    ".gguf": ", only GGUF: serve it with llama.cpp's llama-server, and give that to --upstream",
    ADAPTER_CONFIG: ", as it is an adapter: serve its base model, and give it to --adapter or `adapters`",
    "params.json": ", only Mistral's params.json: run `vllm serve $model`, and give that to --upstream",
}


class GgufOnlyError(ModelNotFoundError):
    """The model has GGUF files in the place of a config.json."""


class ModelFiles:
    """A model's or an adapter's files. Those that have been downloaded are in `folder`."""

    def __init__(self, source: str, revision: str | None = None, *, config: str = "config.json") -> None:
        """Finds the files. `config` is the one that they must have."""
        self.source = source
        self._revision = revision
        self._config = config
        self._bucket: s3.S3Folder | None = None
        # What the hub has and the cache may lack. Empty for a folder, and when the hub does not answer.
        self._remote: set[str] = set()
        path = Path(source).expanduser()
        if source.startswith(s3.SCHEME):
            self._bucket = s3.S3Folder(source)
            self.folder, self._remote = self._bucket.copy, self._bucket.names
        elif source.startswith("oci://"):
            raise ModelNotFoundError(
                f"{source} is an image, which only a ModelDeployment's `model` in a cluster can be"
            )
        elif path.is_dir():
            self.folder = path
        elif path.exists() or source.startswith(("/", ".", "~")):
            raise ModelNotFoundError(f"the model {source} is not a folder")
        else:
            self.folder = self._find_snapshot()

    def require_config(self) -> None:
        """Refuses a model that has no config.json, and says what it has instead."""
        if not self.has(self._config):
            raise self._without_config(self.ending_in(""))

    def has(self, name: str) -> bool:
        """Says whether the model has this file, without downloading it."""
        return name in self._remote or (self.folder / name).is_file()

    def find(self, name: str) -> Path | None:
        """Returns a file's path, after downloading it if need be, or None if the model has no such file."""
        path = self.folder / name
        if path.is_file():
            return path
        return self._download(name) if name in self._remote else None

    def ending_in(self, suffix: str) -> list[str]:
        """Names the model's files that end so, without downloading them."""
        return sorted(
            name for name in {*self._remote, *(path.name for path in self.folder.glob("*"))} if name.endswith(suffix)
        )

    def read_text(self, name: str) -> str:
        """Reads a text file. A file that the model does not have counts as empty."""
        try:
            return path.read_bytes().decode() if (path := self.find(name)) else ""
        except (OSError, ValueError) as error:
            raise UnsupportedModelError(f"cannot read {name} of {self.source}: {error}") from None

    def read_json(self, name: str) -> dict[str, Any]:
        """Reads a JSON object. A file that the model does not have counts as empty."""
        if (path := self.find(name)) is None:
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise UnsupportedModelError(f"cannot read {name} of {self.source}: {error}") from None
        if not isinstance(content, dict):
            raise UnsupportedModelError(f"{name} of {self.source} is not a JSON object")
        return content

    def _find_snapshot(self) -> Path:
        try:
            cached = try_to_load_from_cache(self.source, self._config, revision=self._revision)
        except errors.HFValidationError as error:
            raise self._explain(error) from None
        snapshot = Path(cached).parent if isinstance(cached, str) else None
        try:
            info = HfApi().model_info(self.source, revision=self._revision, timeout=_HUB_TIMEOUT_SECONDS)
        except Exception as error:  # the hub's HTTP client, and so its errors, differ between versions
            if snapshot is None:
                raise self._explain(error) from None
            logger.info("Using the cached copy of %s, as the hub did not give it.", self.source)
            return snapshot

        remote = {file.rfilename for file in info.siblings or []}
        if self._config not in remote:
            raise self._without_config(remote)
        if snapshot is None or snapshot.name != info.sha:
            try:
                snapshot = self._download(self._config).parent
            except StartupError as error:
                if snapshot is None:
                    raise
                logger.warning("Using the cached copy of %s, which is not the newest: %s", self.source, error)
                return snapshot
        self._remote, self._revision = remote, snapshot.name
        return snapshot

    def _download(self, name: str) -> Path:
        if name.endswith(".safetensors"):
            logger.info("Downloading %s of %s.", name, self.source)
        if self._bucket:
            return self._bucket.download(name)
        try:
            return Path(hf_hub_download(self.source, name, revision=self._revision))
        except Exception as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> StartupError:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if isinstance(error, errors.GatedRepoError):
            return ModelNotFoundError(f"the model {self.source} is gated: accept its terms on the hub and set HF_TOKEN")
        if isinstance(error, errors.RevisionNotFoundError):
            return ModelNotFoundError(f"the model {self.source} has no revision {self._revision}")
        if isinstance(error, errors.HFValidationError):
            return ModelNotFoundError(f"the model {self.source!r} is neither a folder nor a hub id")
        if status in (401, 403, 404):
            return ModelNotFoundError(
                f"the model {self.source} was not found as a folder or on the hub (HTTP {status}): "
                "check its name, and set HF_TOKEN if it is private"
            )
        if isinstance(error, errors.OfflineModeIsEnabled):
            return ModelNotFoundError(f"the model {self.source} is not in the cache, and HF_HUB_OFFLINE is set")
        return StartupError(f"cannot download {self.source}: {one_line(error)}")

    def _without_config(self, names: Collection[str]) -> ModelNotFoundError:
        if self._config != "config.json":
            return ModelNotFoundError(f"{self.source} has no {self._config}")
        hints = (hint for ending, hint in _INSTEAD_OF_CONFIG.items() if any(name.endswith(ending) for name in names))
        kind = GgufOnlyError if any(name.endswith(".gguf") for name in names) else ModelNotFoundError
        return kind(f"the model {self.source} has no config.json{next(hints, '')}".replace("$model", self.source))


def open_files(source: str, revision: str | None, *, config: str = "config.json") -> ModelFiles:
    """Finds a model's files, and refuses them if `config` is not among them."""
    files = ModelFiles(source, revision, config=config)
    files.require_config()
    return files


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
