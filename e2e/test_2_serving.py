"""Install, apply, wait, and then the OpenAI SDK through the ingress."""

import json
import os
import re
import ssl
import subprocess
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import openai
import pytest
from packaging.utils import canonicalize_name

from e2e.support.cluster import ROOT, eventually, model_manifest
from e2e.support.release import HOST
from e2e.support.traffic import RESPONSE_FORMAT, SCHEMA, ask, long_stream, text_of, user

WEATHER = {
    "type": "object",
    "properties": {"location": {"type": "string", "maxLength": 30}, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["location", "unit"],
}


def test_a_tool_call(smol, client):
    reply = client.chat.completions.create(
        model=smol,
        messages=user("What is the weather like in Boston?"),
        tools=[{"type": "function", "function": {"name": "get_current_weather", "parameters": WEATHER}}],
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=0,
    )

    (call,) = reply.choices[0].message.tool_calls
    assert (reply.choices[0].finish_reason, call.function.name) == ("tool_calls", "get_current_weather")
    jsonschema.validate(json.loads(call.function.arguments), WEATHER)


def test_a_streamed_json_reply_comes_in_pieces(smol, client):
    stream = client.chat.completions.create(
        model=smol, messages=user("Name a pet."), response_format=RESPONSE_FORMAT, stream=True
    )

    pieces = [text for text in map(text_of, stream) if text]

    assert len(pieces) > 1
    jsonschema.validate(json.loads("".join(pieces)), SCHEMA)


def test_the_ingress_passes_a_stream_on_while_it_is_being_written(smol, client):
    """A buffered stream would come all at once, at the end."""
    sent = time.monotonic()

    arrivals = [time.monotonic() - sent for chunk in long_stream(client, smol, 200) if text_of(chunk)]

    assert arrivals[0] < 0.8 * arrivals[-1]


def test_two_models_and_an_alias_side_by_side(smol, sleepy, client):
    for name in (smol, sleepy, "gpt-4o"):
        ask(client, name)

    assert {smol, sleepy} <= {model.id for model in client.models.list()}
    with pytest.raises(openai.NotFoundError) as refusal:
        ask(client, "unheard-of")
    assert smol in refusal.value.message
    assert sleepy in refusal.value.message


def test_the_generated_key_is_required(release, smol):
    with release.client(api_key="wrong") as stranger, pytest.raises(openai.AuthenticationError):
        ask(stranger, smol)


@pytest.mark.skipif("E2E_INGRESS_TLS_URL" not in os.environ, reason="E2E_INGRESS_TLS_URL is not set")
def test_the_ingress_serves_its_certificate(release):
    with httpx.Client(verify=ssl.create_default_context(cadata=release.certificate), trust_env=False) as https:
        url = f"{os.environ['E2E_INGRESS_TLS_URL']}/ready"
        response = https.get(url, headers={"Host": HOST}, extensions={"sni_hostname": HOST})

    assert response.status_code == 200


def test_both_replicas_get_traffic_and_use_one_artifact_from_redis(release, smol, client, tmp_path):
    """A worker asks Redis for an index only when it has a request that needs it."""
    fresh = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA | {"required": ["animal"]}}}
    workers = {pod["status"]["podIP"] for pod in release.workers(smol)}
    password, log = release.secret("mortise-redis", "password"), tmp_path / "monitor"
    monitor = ["kubectl", "-n", release.name, "exec", "deployment/mortise-redis", "--", "redis-cli", "-a", password]

    def pulls():
        found = re.findall(r'\[0 ([\d.]+):\d+\] "GETEX" "([^"]+)"', log.read_text())
        return {(address, key) for address, key in found if address in workers}

    def both_use_an_index():
        reports = pool.map(lambda number: ask(client, smol, f"{number} is a pet.", response_format=fresh), range(8))
        return {report["tier"] for report in reports} == {"fsm"} and {address for address, _ in pulls()} == workers

    with log.open("w") as output, subprocess.Popen([*monitor, "monitor"], stdout=output) as process:
        try:
            eventually(log.read_text, "the monitor to start")
            with ThreadPoolExecutor(8) as pool:
                eventually(both_use_an_index, "both workers to use an index")
        finally:
            process.terminate()

    key = client.post("/grammars", body={"model": smol, "response_format": fresh}, cast_to=object)["key"]
    assert len(workers) == 2
    assert pulls() == {(address, f"mortise:index:{key}") for address in workers}


def test_warmup_compiles_the_entries_and_names_a_bad_one(release, smol, client):
    release.await_reason(smol, "Compiled", "Warm")
    preflight = client.post("/grammars", body={"model": smol, "response_format": RESPONSE_FORMAT}, cast_to=object)
    assert preflight["cache"] != "miss"

    good = release.get(f"modeldeployment/{smol}")["spec"]["warmup"]
    release.patch(f"modeldeployment/{smol}", {"spec": {"warmup": [*good, '{"guided_regex": "("}']}})
    warm = release.await_reason(smol, "InvalidEntry", "Warm")

    assert warm["status"] == "False"
    assert warm["message"].startswith("warmup[1]: ")
    assert release.condition(smol)["status"] == "True"
    release.patch(f"modeldeployment/{smol}", {"spec": {"warmup": good}})
    release.await_reason(smol, "Compiled", "Warm")


def test_helm_test_passes_and_the_notes_give_the_next_command(release, smol, sleepy):
    release.helm("test", "mortise")

    assert "wait modeldeployments --all --for=condition=Ready" in release.notes
    assert f"curl https://{HOST}/v1/chat/completions" in release.notes


@pytest.mark.parametrize(
    ("account", "action"),
    [
        ("gateway", "get secrets"),
        ("gateway", "create deployments.apps"),
        ("gateway", "delete modeldeployments"),
        ("operator", "get secrets"),
        ("operator", "create pods"),
        ("operator", "patch modeldeployments"),
        ("operator", "list modeldeployments --all-namespaces"),
    ],
)
def test_the_accounts_can_do_no_more_than_they_need(release, account, action):
    identity = f"--as=system:serviceaccount:{release.name}:mortise-{account}"

    assert release.kubectl("auth", "can-i", *action.split(), identity, check=False).stdout.strip() == "no"


@pytest.mark.parametrize(
    "patch",
    [{"spec": {"image": "other"}}, {"metadata": {"annotations": {"other": "x"}}}, {"metadata": {"labels": {"a": "b"}}}],
)
def test_the_gateway_may_change_nothing_but_the_wake_annotation(release, smol, patch):
    identity = f"--as=system:serviceaccount:{release.name}:mortise-gateway"
    # Named by a file, because for a name kubectl would first read the model, which this account may not.
    command = ("patch", "--filename", "-", "--dry-run=server", "--type=merge", identity, "--patch")
    target = json.dumps(model_manifest(smol, {}))

    release.kubectl(*command, json.dumps({"metadata": {"annotations": {"mortise.dev/wake": "now"}}}), stdin=target)
    assert "may change only" in release.kubectl(*command, json.dumps(patch), stdin=target, check=False).stderr


@pytest.mark.parametrize("component", ["gateway", "compiler", "operator", "worker"])
def test_an_image_has_the_locked_packages_and_no_others(release, smol, component):
    script = (
        "import importlib.metadata as found; print(*(f'{each.name}=={each.version}' for each in found.distributions()))"
    )
    locked = {f"{each['name']}=={each['version']}" for each in tomllib.loads((ROOT / "uv.lock").read_text())["package"]}

    pod = release.component(component)[0]["metadata"]["name"]
    installed = release.kubectl("exec", pod, "--", "python", "-c", script).stdout.split()

    # A local version names torch's build.
    pins = {
        f"{canonicalize_name(name)}=={version.partition('+')[0]}"
        for name, _, version in (each.partition("==") for each in installed)
    }
    assert len(pins) > 10
    assert pins <= locked
