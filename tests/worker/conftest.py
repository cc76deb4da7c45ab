import pytest

from tests.worker.support import Rig, load, save_tiny_model


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return load(tiny_folder)


@pytest.fixture
def rig(tiny):
    return Rig(tiny)
