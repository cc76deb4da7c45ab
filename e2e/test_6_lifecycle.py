"""Upgrading the release, and removing it."""

import json

from e2e.support.cluster import eventually, run
from e2e.support.release import DEFAULTS, REDIS_IMAGE
from e2e.support.traffic import SCHEMA, ask

CRD = "customresourcedefinition/modeldeployments.mortise.dev"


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


def test_an_upgrade_updates_the_crd_keeps_the_key_and_moves_to_an_external_redis(release, smol, sleepy, client):
    schema = release.get(CRD)["spec"]["versions"][0]["schema"]
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/runtimeClassName"
    run("kubectl", "patch", CRD, "--type=json", "--patch", json.dumps([{"op": "remove", "path": field}]))
    start_redis_with_tls(release)

    external = {"url": "rediss://:sesame@outside:6380", "caSecret": "outside-tls"}
    release.deploy("upgrade", {"redis": {"external": external}})

    assert release.get(CRD)["spec"]["versions"][0]["schema"] == schema
    assert release.secret("mortise-api-key", "api-key") == release.api_key
    assert release.get("deployment/mortise-redis") is None
    assert release.get(f"modeldeployment/{sleepy}") is None
    eventually(lambda: "redis-ca" in json.dumps(release.get(f"deployment/{smol}-worker")), "the workers' new template")
    release.rolled_out(f"{smol}-worker")
    release.await_ready(smol)

    def both_services_use_it():
        schema = SCHEMA | {"description": "after the upgrade", "required": ["tame"]}
        ask(client, smol, response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}})
        redis = ("redis-cli", "--tls", "--cacert", "/tls/ca.crt", "-p", "6380", "-a", "sesame")
        clients = release.kubectl("exec", "outside", "--", *redis, "client", "list").stdout
        pods = [*release.component("compiler"), *release.workers(smol)]
        connected = {pod["spec"]["containers"][0]["name"] for pod in pods if f"={pod['status']['podIP']}:" in clients}
        return connected == {"compiler", "worker"}

    eventually(both_services_use_it, "the compiler and the worker to reach the external Redis")


def test_uninstalling_leaves_no_pod_behind(release, smol):
    assert release.workers(smol)
    release.kubectl("delete", "pod/outside", "--ignore-not-found")

    release.helm("uninstall", "mortise")

    eventually(lambda: not release.pods(), "every pod to go")
    assert release.condition(smol)["reason"] == "Uninstalled"
    cluster_wide = "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
    assert release.name not in run("kubectl", "get", cluster_wide, "--output", "name").stdout
