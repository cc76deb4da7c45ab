"""kubectl and helm, as a user runs them."""

import base64
import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/mortise"
PATIENCE_SECONDS = 240
# Set on the local cluster, where the tests run on the node.
NODE_ADDRESS = os.environ.get("E2E_NODE_ADDRESS")

needs_pod_network = pytest.mark.skipif(not NODE_ADDRESS, reason="only on the local cluster can tests reach the pods")


def run(*command, stdin=None, check=True):
    words = [str(word) for word in command]
    result = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS)
    assert not check or result.returncode == 0, f"{' '.join(words)}\n{result.stdout}{result.stderr}"
    return result


def eventually(condition, what, seconds=PATIENCE_SECONDS):
    """Waits for `condition` to return something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.5)
    return result


def render(values, namespace, *flags):
    """The chart's objects, as a tool without a cluster gets them."""
    command = ("helm", "template", "mortise", CHART, "--namespace", namespace, "--values", "-", *flags)
    rendered = run(*command, stdin=yaml.safe_dump(values)).stdout
    return [document for document in yaml.load_all(rendered, yaml.CSafeLoader) if document]


def of_kind(kind, documents):
    return [document for document in documents if document["kind"] == kind]


def model_manifest(name, spec):
    return {"apiVersion": "mortise.dev/v1alpha1", "kind": "ModelDeployment", "metadata": {"name": name}, "spec": spec}


class Namespace:
    """A fresh namespace that enforces the `restricted` Pod Security level."""

    def __init__(self, name):
        self.name = name

    def __enter__(self):
        run("kubectl", "delete", "namespace", self.name, "--ignore-not-found")
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})
        return self

    def __exit__(self, *_):
        run("kubectl", "delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--namespace", self.name, *arguments, **options)

    def helm(self, *arguments, values=None, **options):
        piped = ("--values", "-") if values else ()
        return run("helm", "--namespace", self.name, *arguments, *piped, stdin=yaml.safe_dump(values), **options)

    def apply(self, *documents):
        self.kubectl("apply", "--filename", "-", stdin=yaml.safe_dump_all(documents))

    def patch(self, target, patch):
        self.kubectl("patch", target, "--type", "merge", "--patch", json.dumps(patch))

    def get(self, *arguments):
        """The object, the list, or None."""
        return json.loads(self.kubectl("get", *arguments, "--ignore-not-found", "--output", "json").stdout or "null")

    def secret(self, name, key):
        return base64.b64decode(self.get(f"secret/{name}")["data"][key]).decode()

    def wait(self, target, condition):
        self.kubectl("wait", target, f"--for={condition}", f"--timeout={PATIENCE_SECONDS}s")

    def rolled_out(self, deployment):
        self.kubectl("rollout", "status", f"deployment/{deployment}", f"--timeout={PATIENCE_SECONDS}s")

    def pods(self, selector=""):
        return (self.get("pods", "--selector", selector) or {"items": []})["items"]

    def workers(self, model):
        return self.pods(f"mortise.dev/model={model}")

    def status(self, model):
        return self.get(f"modeldeployment/{model}").get("status", {})

    def condition(self, model, type="Ready"):
        """Empty until the operator has seen the latest spec."""
        found = self.get(f"modeldeployment/{model}")
        current = (type, found["metadata"]["generation"])
        conditions = found.get("status", {}).get("conditions", [])
        return next((entry for entry in conditions if (entry["type"], entry["observedGeneration"]) == current), {})

    def await_reason(self, model, reason, type="Ready"):
        def reached():
            condition = self.condition(model, type)
            return condition.get("reason") == reason and condition

        return eventually(reached, f"{type} of {model} to have the reason {reason}")

    def events(self, model):
        listed = self.get(
            "events", "--field-selector", f"involvedObject.kind=ModelDeployment,involvedObject.name={model}"
        )
        return {(event["type"], event["reason"]) for event in (listed or {"items": []})["items"]}

    @contextmanager
    def host_volume(self, claim_name, path):
        """A claim on a folder of the node, which a restricted pod may not mount directly."""
        name, shared = f"{self.name}-{claim_name}", {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        size = {"storage": "1Gi"}
        volume = shared | {"capacity": size, "hostPath": {"path": str(path)}}
        claim = shared | {"resources": {"requests": size}, "volumeName": name}
        self.kubectl("delete", "persistentvolume", name, "--ignore-not-found")
        self.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim_name}, "spec": claim},
        )
        try:
            yield
        finally:
            self.kubectl("delete", "persistentvolume", name, "--wait=false")

    def diagnostics(self):
        commands = [
            ("get", "modeldeployments,pods,endpointslices", "--output", "wide"),
            ("get", "events", "--field-selector", "type=Warning", "--sort-by", "lastTimestamp"),
            *(("logs", pod["metadata"]["name"], "--tail", "40") for pod in self.pods()),
        ]
        results = ((command, self.kubectl(*command, check=False)) for command in commands)
        return "\n".join(f"$ kubectl {' '.join(words)}\n{out.stdout[-6000:]}{out.stderr}" for words, out in results)


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}
