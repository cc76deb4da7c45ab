"""Pods are replaced, and the API server goes away, with no request lost."""

import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import openai
import pytest

from e2e.support.cluster import eventually, names
from e2e.support.traffic import Load, ask

REQUESTS = 200


@contextmanager
def losing_nothing(client, model):
    with Load(client, model, clients=6, pause=0.2) as load:  # the pause leaves new pods some CPU to start with
        load.await_answers(8)
        yield
        load.await_answers(REQUESTS)
    assert load.failures == []
    assert load.answered >= REQUESTS


def test_a_rolling_update_of_the_workers(release, smol, client):
    old = names(release.workers(smol))

    with losing_nothing(client, smol):
        release.patch(f"modeldeployment/{smol}", {"spec": {"maxBatchSize": 32}})
        release.await_ready(smol)
        eventually(lambda: not old & names(release.workers(smol)), "the old workers to go")

    assert release.status(smol)["readyReplicas"] == 2


def test_a_rolling_update_of_the_gateways(release, smol, client):
    old = names(release.component("gateway"))

    with losing_nothing(client, smol):
        release.kubectl("rollout", "restart", "deployment/mortise-gateway")
        release.rolled_out("mortise-gateway")
        eventually(lambda: not old & names(release.component("gateway")), "the old gateways to go")

    assert len(old) == 2


@pytest.mark.parametrize(("surge", "left"), [(1, 2), (0, 1)])
def test_a_broken_rollout_leaves_the_old_workers_serving(release, smol, client, surge, left):
    target, old = f"modeldeployment/{smol}", names(release.workers(smol))
    good = release.get(target)["spec"]["model"]

    release.patch(target, {"spec": {"model": "/models/missing", "rollout": {"maxSurge": surge}}})
    release.await_reason(smol, "ModelNotFound")

    ask(client, smol)
    serving = [pod for pod in release.workers(smol) if "deletionTimestamp" not in pod["metadata"]]
    assert len(old & names(serving)) == release.status(smol)["readyReplicas"] == left
    assert release.condition(smol, "Available")["status"] == "True"
    release.patch(target, {"spec": {"model": good}})
    release.await_ready(smol)
    release.patch(target, {"spec": {"rollout": None}})
    eventually(lambda: len(release.workers(smol)) == 2, "the broken worker to go")


@pytest.mark.skipif("E2E_API_SERVER_PID" not in os.environ, reason="only the local cluster's API server can be frozen")
def test_requests_are_served_while_the_api_server_is_away(release, smol, client):
    def a_gateway_has_noticed():
        logs = Path("/var/log/pods").glob(f"{release.name}_mortise-gateway-*/gateway/*.log")  # kubectl cannot help now
        return any("cannot follow" in log.read_text() for log in logs)

    def a_new_alias_is_known():
        with suppress(openai.NotFoundError):
            ask(client, "afterwards")
            return True

    api_server = int(os.environ["E2E_API_SERVER_PID"])
    os.kill(api_server, signal.SIGSTOP)
    try:
        with Load(client, smol, clients=2, pause=0.5) as load:
            eventually(a_gateway_has_noticed, "a gateway to miss the API server")
            load.await_answers(load.answered + 8)
    finally:
        os.kill(api_server, signal.SIGCONT)

    assert load.failures == []
    release.patch(f"modeldeployment/{smol}", {"spec": {"aliases": ["gpt-4o", "afterwards"]}})
    eventually(a_new_alias_is_known, "the gateways to follow the API server again")
