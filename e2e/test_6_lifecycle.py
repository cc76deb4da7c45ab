"""Upgrading the release, and removing it."""

import json
import socket
import ssl
from contextlib import suppress

import openai

from e2e.support.cluster import CHART, eventually, names, needs_pod_network, run
from e2e.support.prometheus import watching
from e2e.support.release import DEFAULTS, REDIS_IMAGE
from e2e.support.traffic import SCHEMA, ask

CRD = "customresourcedefinition/modeldeployments.mortise.dev"
TLS = {"tls": {"enabled": True}}


def start_redis_with_tls(release):
    release.tls_secret("outside-tls", "outside")
    flags = "--port 0 --tls-port 6380 --tls-auth-clients no --requirepass sesame"
    files = "--tls-cert-file /tls/tls.crt --tls-key-file /tls/tls.key"
    container = {
        "name": "redis",
        "image": REDIS_IMAGE,
        "command": f"redis-server {flags} {files}".split(),
        "securityContext": DEFAULTS["securityContext"],
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    }
    spec = {
        "containers": [container],
        "securityContext": DEFAULTS["podSecurityContext"],
        "volumes": [{"name": "tls", "secret": {"secretName": "outside-tls"}}],
        "terminationGracePeriodSeconds": 0,
    }
    release.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "outside", "labels": {"run": "outside"}}, "spec": spec}
    )
    release.kubectl("expose", "pod/outside", "--port=6380")
    release.wait("pod/outside", "condition=Ready")


def test_an_upgrade_updates_the_crd_keeps_the_keys_and_moves_to_tls_and_an_external_redis(
    release, smol, sleepy, client
):
    def generated():
        return [release.get(f"secret/mortise-{name}")["data"] for name in ("api-key", "service-token")]

    before, old = generated(), names(release.component("gateway") + release.component("compiler"))
    schema = release.get(CRD)["spec"]["versions"][0]["schema"]
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/runtimeClassName"
    run("kubectl", "patch", CRD, "--type=json", "--patch", json.dumps([{"op": "remove", "path": field}]))
    start_redis_with_tls(release)

    external = {"url": "rediss://:sesame@outside:6380", "caSecret": "outside-tls"}
    release.deploy("upgrade", {"redis": {"external": external}} | TLS)

    assert release.get(CRD)["spec"]["versions"][0]["schema"] == schema
    assert release.secret("mortise-api-key", "api-key") == release.api_key
    assert generated() == before
    assert release.get("deployment/mortise-redis") is None
    assert release.get(f"modeldeployment/{sleepy}") is None
    eventually(lambda: "redis-ca" in json.dumps(release.get(f"deployment/{smol}-worker")), "the workers' new template")
    release.rolled_out(f"{smol}-worker")
    release.await_ready(smol)
    eventually(lambda: not old & names(release.pods()), "the pods without TLS to go")

    def the_services_use_it():
        schema = SCHEMA | {"description": "after the upgrade", "required": ["tame"]}
        ask(client, smol, response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}})
        with suppress(openai.RateLimitError):  # only a key with limits has counters
            ask(client.with_options(api_key=release.secret("mortise-api-key", "key-limited")), smol)
        redis = ("redis-cli", "--tls", "--cacert", "/tls/ca.crt", "-p", "6380", "-a", "sesame")
        clients = release.kubectl("exec", "outside", "--", *redis, "client", "list").stdout
        pods = [*release.component("gateway"), *release.component("compiler"), *release.workers(smol)]
        connected = {pod["spec"]["containers"][0]["name"] for pod in pods if f"={pod['status']['podIP']}:" in clients}
        return connected == {"gateway", "compiler", "worker"}

    eventually(the_services_use_it, "the services to reach the external Redis")
    # The new workers' grammars are warmed by the operator, through a gateway's admin port.
    release.await_reason(smol, "Compiled", "Warm")
    next_upgrade = release.helm("template", "mortise", CHART, "--dry-run=server", "--is-upgrade", values=TLS).stdout
    assert release.get("secret/mortise-tls")["data"]["tls.key"] in next_upgrade


@needs_pod_network
def test_after_the_upgrade_every_inner_port_speaks_tls_and_is_still_scraped(release, smol, tmp_path):
    trust = ssl.create_default_context(cadata=release.secret("mortise-tls", "ca.crt"))
    trust.set_alpn_protocols(["h2", "http/1.1"])
    ports = {"gateway": 8001, "compiler": 50052, "worker": 50051}
    eventually(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in release.pods()), "old pods to go")

    for component, port in ports.items():
        address = (release.addresses(component)[0], port)
        with trust.wrap_socket(socket.create_connection(address, 60), server_hostname="mortise") as connection:
            assert connection.getpeercert()["subjectAltName"] == (("DNS", "mortise"),)

    with watching(release, tmp_path, TLS) as prometheus:
        prometheus.await_pods(names(release.pods(f"app.kubernetes.io/component in (operator, {', '.join(ports)})")))


def test_uninstalling_leaves_no_pod_behind(release, team, smol):
    assert release.workers(smol)
    release.kubectl("delete", "pod/outside", "--ignore-not-found")

    release.helm("uninstall", "mortise")

    eventually(lambda: not release.pods(), "every pod to go")
    assert release.condition(smol)["reason"] == "Uninstalled"
    assert release.secret("mortise-api-key", "api-key") == release.api_key
    assert not team.kubectl("get", "secrets,roles,networkpolicies", "--output", "name").stdout
    cluster_wide = "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
    assert release.name not in run("kubectl", "get", cluster_wide, "--output", "name").stdout
