import asyncio
from urllib.parse import urlsplit

import httpx
import pytest

from mortise_common.kubernetes import KubernetesClient
from mortise_operator import service
from mortise_operator.service import health_endpoint
from tests.operator.support import DEFAULTS, client_of
from tests.operator.test_children import Store


@pytest.mark.parametrize(("pod_ip", "host"), [("192.0.2.7", "0.0.0.0"), ("2001:db8::7", "::"), ("", "0.0.0.0")])
def test_probes_are_answered_in_the_family_of_the_pods_address(pod_ip, host):
    endpoint = urlsplit(health_endpoint(pod_ip, 8080))
    assert (endpoint.hostname, endpoint.port, endpoint.path) == (host, 8080, "/health")


@pytest.mark.parametrize("lease", [None, "lease"])
async def test_the_operator_becomes_ready_and_frees_its_lease_as_it_ends(monkeypatch, lease):
    leases, probes = Store(), {"/ready": False}

    def api_server(request):
        return leases(request) if "/leases" in request.url.path else httpx.Response(200, json={"items": []})

    async def until_ready(**_):
        while not probes["/ready"]:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    gateways = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={"models": {}})))
    monkeypatch.setattr(KubernetesClient, "in_cluster", lambda _: client_of(api_server))
    monkeypatch.setattr(service, "admin_client", lambda: gateways)
    monkeypatch.setattr("kopf.operator", until_ready)

    async with asyncio.timeout(60):
        await service.serve(service.Settings("models", [], "127.0.0.1:8001", 8080, 2, lease), DEFAULTS, probes)

    assert leases.writes == (3 if lease else 0)  # created, taken and freed
    assert not lease or leases.object["spec"]["holderIdentity"] == ""
