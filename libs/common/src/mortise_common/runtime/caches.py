"""Empties a process's caches between tenants, as the speed of a cache hit would show what another has sent."""

import re
import sys
from collections.abc import Container


def clear_caches(kept_modules: Container[str] = ()) -> None:
    """Clears every bounded `lru_cache` of ours. An unbounded one holds fixed tables, and nothing of a client's."""
    re.purge()
    for name, module in list(sys.modules.items()):
        if name.startswith("mortise_") and name not in kept_modules:
            for value in vars(module).values():
                if hasattr(value, "cache_parameters") and value.cache_parameters()["maxsize"]:
                    value.cache_clear()
