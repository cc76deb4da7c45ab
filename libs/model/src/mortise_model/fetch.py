"""Downloads all of a model that an engine reads, ahead of its start."""

import os
import secrets
from pathlib import Path

from mortise_common.errors import StartupError
from mortise_model.files import open_files

# Weights in forms that nothing reads while there are safetensors.
_OTHER_WEIGHTS = (".bin", ".gguf", ".h5", ".msgpack", ".onnx", ".ot", ".pt", ".pth")


def fetch(source: str, revision: str | None) -> Path:
    """Fills the cache, and returns the model's folder in it."""
    files = open_files(source, revision)
    names = [name for name in files.ending_in("") if "/" not in name]
    if any(name.startswith("model") and name.endswith(".safetensors") for name in names):
        # Mistral publishes its weights a second time, as consolidated.safetensors.
        names = [name for name in names if not (name.endswith(_OTHER_WEIGHTS) or name.startswith("consolidated"))]
    for name in names:
        files.find(name)
    return files.folder


def point(link: Path, folder: Path) -> None:
    """Makes `link` lead to the folder, in one step. It is relative, so that a volume can be mounted anywhere."""
    fresh = link.with_name(f".{secrets.token_hex(8)}")
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        fresh.symlink_to(os.path.relpath(folder.resolve(), link.parent.resolve()))
        fresh.replace(link)
    except OSError as error:
        raise StartupError(f"cannot make the link {link}: {error.strerror}") from None
