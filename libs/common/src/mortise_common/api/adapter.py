"""A LoRA adapter in a ModelDeployment."""

import hashlib
import json
from typing import Annotated

from pydantic import StringConstraints

from mortise_common.api.manifest import Manifest, Name, Text


class Adapter(Manifest):
    name: Name
    """What clients send as `model`."""
    source: Annotated[str, StringConstraints(min_length=1, max_length=2048)]
    """A hub id, an s3:// URL or a folder, with the files that peft saves."""
    revision: Text | None = None
    """The hub branch, tag or commit. By default, `main`."""

    @property
    def key(self) -> str:
        """Identifies the adapter between the services. A name with another source is another adapter."""
        return hashlib.sha256(json.dumps([self.name, self.source, self.revision]).encode()).hexdigest()[:16]
