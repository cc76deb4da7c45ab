from functools import cache

import pytest

from mortise_worker.runners.native import build
from tests.worker.families import NATIVE_FAMILIES
from tests.worker.support import ARCHITECTURES, Rig, load, save_tiny_model


@pytest.fixture(scope="session", autouse=True)
def _native_libraries():
    """Does nothing unless the C++ has changed since the install."""
    build.build(build.SOURCES)


@pytest.fixture(scope="session")
def architecture_folder(tmp_path_factory):
    configs = ARCHITECTURES | NATIVE_FAMILIES
    return cache(lambda name: save_tiny_model(tmp_path_factory.mktemp(name), name.split("-")[0], **configs[name]))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return load(tiny_folder)


@pytest.fixture
def rig(tiny):
    return Rig(tiny)
