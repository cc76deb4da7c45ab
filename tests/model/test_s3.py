"""Models in a real S3 server, and `mortise fetch`."""

import random

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from mortise_cli.main import mortise
from mortise_common.errors import ModelNotFoundError
from mortise_model.files import ModelFiles
from tests.support.s3 import s3_server

# The weights come in several parts.
FILES = {"config.json": b"{}", "model.safetensors": random.Random(0).randbytes(40 * 2**20), "empty.txt": b""}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def upload(server, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", tmp_path / "cache")
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)

    def upload(files):
        (folder := tmp_path / "upload").mkdir(exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        return server.upload(folder, f"{tmp_path.name}/my model")

    return upload


def test_only_what_is_read_is_downloaded_and_a_changed_model_is_not_mixed_with_the_old(upload):
    url = upload({"config.json": b'{"version": 1}', "model.safetensors": b"one"})
    files = ModelFiles(url + "/")

    assert (files.read_json("config.json"), files.has("model.safetensors")) == ({"version": 1}, True)
    assert [path.name for path in files.folder.iterdir()] == ["config.json"]
    upload({"config.json": b'{"version": 2}'})
    assert ModelFiles(url).read_json("config.json") == {"version": 2}


def test_a_fetch_brings_what_an_engine_reads_and_is_not_repeated(upload, tmp_path, monkeypatch):
    url, link = upload(FILES | {"pytorch_model.bin": b"unread"}), tmp_path / "models/link"

    for _ in range(2):
        result = CliRunner().invoke(mortise, ["fetch", url, "--link", str(link)], catch_exceptions=False)
        assert result.output.strip() == str(link)
        assert {path.name: path.read_bytes() for path in link.iterdir()} == FILES
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the server must not be asked again")


@pytest.mark.parametrize(
    ("url", "key", "cause"),
    [
        ("s3://weights/nothing", None, "no files under"),
        ("s3://no-such-bucket/model", None, "NoSuchBucket"),
        ("s3://weights/model", "wrong-key", "SignatureDoesNotMatch"),
        ("oci://registry.example/model:1", None, "in a cluster"),
    ],
)
def test_a_mistake_is_named(upload, monkeypatch, url, key, cause):
    if key:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key)

    with pytest.raises(ModelNotFoundError, match=cause):
        ModelFiles(url)
