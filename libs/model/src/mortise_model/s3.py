"""A model's files under an s3:// URL, and their copies in the cache. obstore does the transfer."""

import hashlib
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from huggingface_hub import constants
from obstore import exceptions
from obstore.store import S3Store

from mortise_common.errors import ModelNotFoundError, StartupError

SCHEME = "s3://"

_PART_BYTES = 16 * 2**20
_PARTS_AT_ONCE = 8


class S3Folder:
    """The objects directly under a prefix. Credentials, region and endpoint come from the AWS_… variables."""

    def __init__(self, url: str) -> None:
        self._url = url
        bucket, _, prefix = url.removeprefix(SCHEME).partition("/")
        with self._explained():
            self._store = S3Store(
                bucket,
                prefix=prefix.strip("/") or None,
                # It matters only for an endpoint that is written with http://.
                client_options={"allow_http": True, "timeout": timedelta(minutes=5)},
                retry_config={"max_retries": 4},
            )
            self._objects = {each["path"]: each for each in self._store.list_with_delimiter()["objects"]}
        if not self._objects:
            raise ModelNotFoundError(f"there are no files under {url}")
        # Changed objects get a new folder, so that a copy is never part old and part new.
        version = repr([url, sorted((name, each["size"], each["e_tag"]) for name, each in self._objects.items())])
        self.copy = Path(constants.HF_HOME, "s3", hashlib.sha256(version.encode()).hexdigest()[:16])

    @property
    def names(self) -> set[str]:
        return set(self._objects)

    def download(self, name: str) -> Path:
        """Copies an object in parts, side by side. The file appears only when it is whole, as workers share a cache."""
        size, tag = self._objects[name]["size"], self._objects[name]["e_tag"]
        partial = self.copy / f".{secrets.token_hex(8)}.partial"

        def copy_part(start: int) -> None:
            span = start, min(start + _PART_BYTES, size)
            with partial.open("r+b") as file:
                file.seek(start)
                file.write(self._store.get(name, options={"range": span, "if_match": tag}).bytes())

        with self._explained():
            self.copy.mkdir(parents=True, exist_ok=True)
            partial.touch()
            try:
                with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
                    list(pool.map(copy_part, range(0, size, _PART_BYTES)))
                return partial.replace(self.copy / name)
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            cause = " ".join(str(error).partition("Debug source")[0].split())[:600]
            is_refusal = any(f"status code: {status}" in cause for status in (401, 403, 404))
            raise (ModelNotFoundError if is_refusal else StartupError)(f"cannot read {self._url}: {cause}") from None
