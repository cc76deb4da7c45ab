"""The flags of `mortise serve` that choose another engine."""

import json

import pytest
from click.testing import CliRunner

from mortise_cli.main import mortise

URL = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def _keep_the_logging(monkeypatch):
    monkeypatch.setattr("mortise_cli.flags.Process.start", lambda *_: None)


def complaint(*arguments):
    result = CliRunner().invoke(mortise, ["serve", *map(str, arguments)])
    assert result.exit_code
    return result.output + str(result.exception)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--vllm-url", "localhost:8001"], "give a URL"),
        (["--vllm-url", URL, "--upstream", URL], "either"),
        (["--vllm-url", URL, "--kv-cache-size", "1Gi"], "--kv-cache-size is for our own worker"),
        (["--provider", "openai"], "need --upstream"),
        (["--upstream", URL, "--provider", "other"], "upstream.provider"),
        (["--upstream", "https://user:sesame@api.example"], "upstream.url"),
        (["--upstream", URL, "--upstream-key-variable", "sesame"], "no variable of that name"),
    ],
)
def test_a_mistake_is_named_and_no_key_is_shown(flags, cause):
    said = complaint("org/model", *flags)
    assert cause in said
    assert "sesame" not in said


def test_a_manifest_for_vllm_needs_its_url(tmp_path):
    config = tmp_path / "models.yaml"
    config.write_text(json.dumps({"metadata": {"name": "m"}, "spec": {"model": "org/model", "engine": "vllm"}}))
    assert "--vllm-url goes with exactly one manifest" in complaint("--config", config)
