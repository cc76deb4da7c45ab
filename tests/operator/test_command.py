"""`mortise operator`, with the arguments and the variables that the chart gives it."""

import httpx
import pytest
from click.testing import CliRunner

from mortise_cli.main import mortise
from mortise_common.kubernetes import KubernetesClient
from tests.operator.support import DEFAULTS, client_of

VARIABLES = {"MORTISE_WORKER_DEFAULTS": DEFAULTS.model_dump_json(by_alias=True)}


@pytest.fixture
def operator(monkeypatch):
    monkeypatch.setattr("mortise_cli.flags.Process.start", lambda *_: None)
    return lambda *flags, env=VARIABLES: CliRunner().invoke(mortise, ["operator", "--namespace", "a", *flags], env=env)


@pytest.mark.parametrize("hook", ["apply-crd", "await-operator", "remove-workers"])
def test_each_hook_calls_the_cluster_and_ends(operator, monkeypatch, hook):
    calls = []

    def api_server(request):
        calls.append(request)
        return httpx.Response(200, json={"items": []})

    monkeypatch.setattr(KubernetesClient, "in_cluster", lambda _: client_of(api_server))

    assert operator("--hook", hook).exit_code == 0
    assert calls


def test_the_service_starts_alive_and_not_ready(operator, monkeypatch):
    started = []

    async def serve(settings, defaults, probes):
        started.append((settings.gateway_address, defaults, probes))

    monkeypatch.setattr("mortise_operator.service.serve", serve)

    assert operator("--gateway-address", "admin:8001").exit_code == 0
    assert started == [("admin:8001", DEFAULTS, {"/health": True, "/ready": False})]


def test_what_is_missing_is_named(operator):
    assert "--gateway-address" in operator().output
    assert "Missing option '--worker-defaults'" in operator("--hook", "remove-workers", env={}).output
