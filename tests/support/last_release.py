"""The files of the last release, from git's history."""

import io
import re
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
[COMMIT] = re.findall(r"^LAST_RELEASE=(\w+)", (ROOT / "e2e/settings.sh").read_text(), re.MULTILINE)


@cache
def _unpacked():
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return None
    folder = tempfile.TemporaryDirectory()
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder.name, filter="data")
    return folder


def released_tree():
    """Skips the test in a checkout that has no history."""
    return Path(folder.name) if (folder := _unpacked()) else pytest.skip(f"git does not have {COMMIT}")
