"""What the API server makes of the chart and of ModelDeployments. Nothing here starts a pod."""

import base64
import json
import shutil

import pytest
import yaml

from e2e.support.cluster import CHART, ROOT, Namespace, eventually, model_manifest, of_kind, render, run
from e2e.support.fields import specs_with_one_field
from mortise_common.api.spec import ModelDeployment

EVERYTHING = {
    "models": {"smol": {"model": "org/model", "replicas": 2}},
    "image": {"pullSecrets": ["registry"]},
    "gateway": {
        "apiKey": {"existingSecret": "keys"},
        "keys": {"batch": {"priority": -1, "tokensPerDay": 50_000_000}},
        "autoscaling": {"enabled": True},
        "service": {"type": "LoadBalancer", "loadBalancerClass": "example.com/lb"},
        "nodeSelector": {"pool": "small"},
        "tolerations": [{"operator": "Exists"}],
        "podAnnotations": {"team": "a"},
        "env": [{"name": "MORTISE_LOG_LEVEL", "value": "debug"}],
    },
    "operator": {"replicas": 2, "serviceAccount": {"annotations": {"role": "arn"}}},
    "compiler": {
        "podLabels": {"team": "a"},
        "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    },
    "fullnameOverride": "llm",
    "commonLabels": {"cost-center": "7"},
    "extraObjects": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "{{ .Release.Name }}-extra"}}],
    "hooks": {"podAnnotations": {"sidecar.istio.io/inject": "false"}},
    "tls": {"enabled": True},
    "otel": {"endpoint": "http://collector:4317", "protocol": "grpc", "env": [{"name": "OTEL_BSP_SCHEDULE_DELAY"}]},
    "redis": {"external": {"url": "rediss://redis.example:6380/0?protocol=3", "caSecret": "redis-ca"}},
    "ingress": {"enabled": True, "className": "nginx", "host": "llm.example", "tlsSecret": "tls"},
    "networkPolicy": {"gatewayFrom": [{"namespaceSelector": {"matchLabels": {"role": "ingress"}}}]},
}
LEAST = {
    "gateway": {"apiKey": {"enabled": False}, "podDisruptionBudget": {"enabled": False}, "admissionPolicy": False},
    "serviceToken": {"enabled": False},
    "monitoring": {"dashboards": {"enabled": False}},
    "redis": {"enabled": False},
    "networkPolicy": {"enabled": False},
    "hooks": {"applyCrd": False, "removeWorkers": False},
}


@pytest.fixture(scope="module")
def namespace():
    run("kubectl", "apply", "--server-side", "--field-manager=helm", "--force-conflicts", "--filename", CHART / "crds")
    with Namespace("mortise-e2e-manifests") as namespace:
        eventually(lambda: run("kubectl", "explain", "modeldeployment", check=False).returncode == 0, "the CRD")
        yield namespace


def dry_run(namespace, *documents):
    text = yaml.safe_dump_all(documents)
    return namespace.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", stdin=text, check=False)


def test_the_chart_passes_lint():
    run("helm", "lint", "--strict", CHART)


@pytest.mark.parametrize("values", [{}, EVERYTHING, LEAST], ids=["default", "everything", "least"])
def test_the_api_server_takes_the_chart_without_a_pod_security_warning(namespace, values):
    eventually(lambda: namespace.get("serviceaccount/default"), "the account that a pod needs")

    result = dry_run(namespace, *render(values, namespace.name))

    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"gateway": {"replica": 3}}, "replica"),
        ({"redis": {"maxMemory": "256Mi"}}, "maxMemory"),
        ({"redis": {"external": {"url": "redis://plain", "caSecret": "ca"}}}, "rediss://"),
        ({"models": {"smol": {"replicas": 1}}}, "model"),
        ({"ingress": {"enabled": True, "tlsSecret": "tls"}}, "needs ingress.host"),
        ({"httpRoute": {"enabled": True}}, "parentRefs"),
        ({"gateway": {"keys": {"a": {"model": "smol"}}}}, "model"),
        ({"gateway": {"keys": {"a": {"models": []}}}}, "models"),
        ({"gateway": {"keys": {"a": {}}, "apiKey": {"enabled": False}}}, "needs gateway.apiKey.enabled"),
        ({"gateway": {"keys": {"a": {"key": "k"}}, "apiKey": {"existingSecret": "own"}}}, "key-a"),
        ({"teams": ["a"], "serviceToken": {"enabled": False}}, "needs serviceToken.enabled"),
        ({"teams": ["mortise-e2e-manifests"]}, "the release's own namespace"),
        (
            {"monitoring": {"alerts": {"enabled": True, "overrides": {"MortiseGatewayDown": {"threshold": 1}}}}},
            "has no threshold",
        ),
        ({"tls": {"existingSecret": "own"}}, "needs tls.enabled"),
        ({"otel": {"sampleRatio": 10}}, "sampleRatio"),
        ({"monitoring": {"alerts": {"enabled": True, "disabled": ["MortiseTypo"]}}}, "no alert MortiseTypo"),
    ],
)
def test_a_mistake_in_the_values_is_named(namespace, values, complaint):
    result = namespace.helm("template", "mortise", CHART, values=values, check=False)

    assert result.returncode != 0
    assert complaint in result.stderr


def test_a_gateway_api_route_leads_to_the_gateway_with_no_timeout(namespace):
    documents = render({"httpRoute": {"enabled": True, "parentRefs": [{"name": "public"}]}}, namespace.name)

    (route,) = of_kind("HTTPRoute", documents)
    assert route["spec"] == {
        "parentRefs": [{"name": "public"}],
        "rules": [{"backendRefs": [{"name": "mortise-gateway", "port": 80}], "timeouts": {"request": "0s"}}],
    }


def test_the_network_policies_open_only_the_gateways_api_to_strangers(namespace):
    """Read from the manifests, because the local cluster's network does not enforce policies."""

    def component(selector):
        labels = selector["matchLabels"]
        if "mortise.dev/multi-node" in labels:
            return "groups"
        return labels.get("app.kubernetes.io/component", labels["app.kubernetes.io/name"].replace("mortise", "all"))

    policies = [document["spec"] for document in of_kind("NetworkPolicy", render({}, namespace.name))]
    openings = {
        (component(policy["podSelector"]), port["port"]): {component(peer["podSelector"]) for peer in rule["from"]}
        if "from" in rule
        else "anyone"
        for policy in policies
        for rule in policy.get("ingress", [])
        for port in rule.get("ports", [{"port": "any"}])
    }

    assert [component(policy["podSelector"]) for policy in policies if "ingress" not in policy] == ["all"]
    assert openings == {
        ("gateway", 8000): "anyone",
        ("gateway", 8001): {"operator"},
        ("compiler", 50052): {"gateway", "worker"},
        ("worker", 50051): {"gateway"},
        ("redis", 6379): {"gateway", "compiler", "worker"},
        ("groups", "any"): {"groups"},
        ("all", 9464): {"prometheus"},
        ("all", 8001): {"prometheus"},
    }


def test_with_existing_secrets_the_chart_renders_the_same_each_time():
    """As GitOps tools need, which render it without a cluster to look in."""
    own = {"existingSecret": "own"}
    values = {"gateway": {"apiKey": own}, "serviceToken": own, "redis": own, "tls": own | {"enabled": True}}

    documents = render(values, "llm")

    assert of_kind("Secret", documents) == []
    assert documents == render(values, "llm")


def test_a_named_key_and_its_predecessor_are_listed_with_the_same_limits():
    limits = {"models": ["smol"], "tokensPerMinute": 2_000_000}
    values = {"gateway": {"keys": {"search": {"key": "0123", "previousKey": "old"} | limits}}}

    (keys,) = (found["data"] for found in of_kind("Secret", render(values, "llm")) if "api-key" in found["data"])

    listed = yaml.safe_load(base64.b64decode(keys["keys.yaml"]))["keys"]
    assert listed == [{"name": "search", "key": key} | limits for key in ("0123", "old")]


def test_every_service_gets_the_otel_settings_and_the_later_of_two_wins():
    sampler, headers = {"name": "OTEL_TRACES_SAMPLER", "value": "always_on"}, {"name": "OTEL_EXPORTER_OTLP_HEADERS"}
    values = {"otel": {"endpoint": "http://collector:4318", "env": [sampler, headers]}, "redis": {"enabled": False}}

    pods = [found["spec"]["template"]["spec"] for found in of_kind("Deployment", render(values, "llm"))]

    lists = {pod["containers"][0]["name"]: pod["containers"][0]["env"] for pod in pods}
    (defaults,) = (variable["value"] for variable in lists["operator"] if variable["name"] == "MORTISE_WORKER_DEFAULTS")
    lists["worker"] = json.loads(defaults)["env"]
    assert lists.keys() == {"gateway", "compiler", "operator", "worker"}
    for variables in lists.values():
        assert [variable for variable in variables if variable["name"] == sampler["name"]] == [sampler]
        assert headers in variables
        assert {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://collector:4318"} in variables


def worker_defaults(documents):
    containers = (each["spec"]["template"]["spec"]["containers"][0] for each in of_kind("Deployment", documents))
    variables = {each["name"]: each.get("value") for container in containers for each in container["env"]}
    return json.loads(variables["MORTISE_WORKER_DEFAULTS"])


def test_every_object_has_the_common_labels_and_every_hook_its_annotations():
    documents = render(EVERYTHING, "llm")

    assert [
        each["metadata"]["name"] for each in documents if "cost-center" not in each["metadata"].get("labels", {})
    ] == ["mortise-extra"]
    assert worker_defaults(documents)["podTemplate"]["metadata"]["labels"] == {"cost-center": "7"}
    pods = [job["spec"]["template"] for job in of_kind("Job", documents)] + of_kind("Pod", documents)
    assert [pod["metadata"]["annotations"]["sidecar.istio.io/inject"] for pod in pods] == ["false"] * 4


def test_as_a_subchart_it_takes_the_global_registry_and_digests(tmp_path):
    digest = "sha256:" + "0" * 64
    dependency = {"name": "mortise", "version": "*", "condition": "mortise.enabled"}
    (tmp_path / "Chart.yaml").write_text(
        json.dumps({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [dependency]})
    )
    shutil.copytree(CHART, tmp_path / "charts/mortise")
    own = {"enabled": True, "image": {"tag": "1", "digests": {"gateway": digest, "worker": digest}}}
    values = {"global": {"imageRegistry": "mirror.example", "imagePullSecrets": ["mirror"]}, "mortise": own}

    rendered = run("helm", "template", tmp_path, "--values", "-", stdin=json.dumps(values)).stdout

    documents = list(filter(None, yaml.load_all(rendered, yaml.CSafeLoader)))
    pods, workers = (
        [each["spec"]["template"]["spec"] for each in of_kind("Deployment", documents)],
        worker_defaults(documents),
    )
    assert {pod["containers"][0]["image"].removeprefix("mirror.example/") for pod in pods} == {
        f"mortise/gateway:1@{digest}",
        "mortise/compiler:1",
        "mortise/operator:1",
        "library/redis:7.2-alpine",
    }
    assert (workers["image"], workers["vllmImage"].split("/")[:2]) == (
        f"mirror.example/mortise/worker:1@{digest}",
        ["mirror.example", "vllm"],
    )
    assert all(each["imagePullSecrets"] == [{"name": "mirror"}] for each in (*pods, workers))


def test_on_openshift_no_pod_has_a_fixed_id():
    on_openshift = render({}, "llm", "--api-versions", "security.openshift.io/v1")

    assert "65532" in json.dumps(render({}, "llm"))
    assert "65532" not in json.dumps(on_openshift)
    assert worker_defaults(on_openshift)["podSecurityContext"]["runAsNonRoot"]


def test_an_alerts_threshold_wait_and_severity_can_be_changed():
    override = {"MortiseSlowFirstToken": {"threshold": 30, "for": "1m", "severity": "critical"}}

    [rules] = of_kind(
        "PrometheusRule", render({"monitoring": {"alerts": {"enabled": True, "overrides": override}}}, "llm")
    )

    [rule] = (each for group in rules["spec"]["groups"] for each in group["rules"] if each["alert"] in override)
    assert (rule["expr"][-6:], rule["for"], rule["labels"]) == (
        ") > 30",
        "1m",
        {"severity": "critical", "namespace": "llm"},
    )


def test_storing_responses_can_be_turned_off():
    deployments = of_kind("Deployment", render({"gateway": {"storedResponses": {"seconds": 0}}}, "llm"))

    containers = {
        each["name"]: each for found in deployments for each in found["spec"]["template"]["spec"]["containers"]
    }
    assert {"name": "MORTISE_STORE_SECONDS", "value": "0"} in containers["gateway"]["env"]


def test_dashboards_can_go_to_grafanas_namespace_and_folder():
    values = {"monitoring": {"dashboards": {"namespace": "grafana", "annotations": {"grafana_folder": "LLM"}}}}

    configs = of_kind("ConfigMap", render(values, "llm"))

    found = [config["metadata"] for config in configs if "dashboard" in config["metadata"]["name"]]

    assert {(one["namespace"], one["annotations"]["grafana_folder"]) for one in found} == {("grafana", "LLM")}
    assert [one["name"].startswith("llm-") for one in found] == [True] * 4


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"model": None}, "spec.model: Required"),
        ({"replica": 2}, 'unknown field "spec.replica"'),
        ({"replicas": -1}, "spec.replicas"),
        ({"toolFormat": "unheard-of"}, "spec.toolFormat: Unsupported value"),
        ({"kvCacheSize": "2GB"}, "a size such as 512Mi"),
        ({"kvCacheSize": "512m"}, "a size such as 512Mi"),
        ({"canary": {}, "weight": 1}, "a canary needs a weight and an alias"),
        ({"adapters": [{"name": "a", "source": "b"}] * 2}, "Duplicate value"),
        ({"adapters": [], "quantization": "int8"}, "without adapters"),
        ({"prefetch": True}, "prefetch needs a cacheVolume"),
        ({"resources": {"limits": {"nvidia.com/gpu": 4}}}, "our worker uses one GPU"),
        (
            {"engine": "vllm", "vllm": {"tensorParallelSize": 16}, "resources": {"limits": {"nvidia.com/gpu": "8"}}},
            "too few GPUs",
        ),
        ({"engine": "vllm", "vllm": {"tensorParallelSize": 8, "nodes": 3}}, "a multiple of nodes"),
        ({"options": {"extra_keys": True}}, "spec.options.extra_keys"),
        ({"warmup": [{"response_format": {}}]}, "spec.warmup[0]"),
        ({"warmup": ["not JSON"]}, "spec.warmup[0]"),
        ({"engine": "upstream", "upstream": {"url": "http://vllm:PORT/v1"}}, "spec.upstream.url"),
        ({"engine": "vllm", "vllm": {"args": ["--port=1"]}}, "args may not set"),
        ({"replicas": 2, "autoscaling": {"maxReplicas": 2}}, "replicas or autoscaling, not both"),
        ({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}, "minReplicas must not exceed maxReplicas"),
        ({"resources": {"requests": {"memory": "2Gi"}, "limits": {"memory": "1Gi"}}}, "memory request must not exceed"),
        ({"resources": {"requests": {"cpu": "two"}}}, "spec.resources.requests.cpu"),
        ({"env": [{"name": "A", "value": "b", "valueFrom": {"fieldRef": {"fieldPath": "c"}}}]}, "value or valueFrom"),
        ({"tolerations": [{"key": "gpu", "operator": "Exists", "value": "yes"}]}, "Exists takes no value"),
        ({"affinity": {"nodeAffinity": {"required": {}}}}, "spec.affinity.nodeAffinity.required"),
        ({"modelVolume": {"claimName": "models", "subPath": "../other"}}, "subPath must be a relative path"),
    ],
)
def test_a_mistake_in_a_model_is_refused_at_apply(namespace, spec, complaint):
    result = dry_run(namespace, model_manifest("wrong", {"model": "org/model"} | spec))

    assert result.returncode != 0
    assert complaint in result.stderr


def test_every_optional_field_is_accepted_alone(namespace):
    specs = dict(specs_with_one_field())
    manifests = [model_manifest(f"field-{number}", spec) for number, spec in enumerate(specs.values())]

    result = dry_run(namespace, *manifests)

    assert {"vllm", "vllm.image", "env.valueFrom.secretKeyRef.optional"} <= specs.keys()
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == len(manifests)
    for manifest in manifests:
        ModelDeployment.from_manifest(manifest)


def test_a_model_that_no_operator_serves_says_so(namespace):
    resources = {"requests": {"cpu": 0.5}, "limits": {"nvidia.com/gpu": "1"}}
    namespace.apply(model_manifest("alone", {"model": "org/model", "resources": resources}))

    assert namespace.kubectl("get", "md/alone", "--no-headers").stdout.split()[2:4] == ["Unknown", "NoOperator"]


def test_a_name_too_long_for_a_label_is_refused(namespace):
    assert "metadata.name" in dry_run(namespace, model_manifest("a" * 64, {"model": "org/model"})).stderr


def test_the_examples_are_accepted(namespace):
    namespace.kubectl("apply", "--dry-run=server", "--filename", ROOT / "examples/kubernetes")


def test_kubectl_scale_is_refused_while_the_model_scales_itself(namespace):
    namespace.apply(model_manifest("automatic", {"model": "org/model", "autoscaling": {"maxReplicas": 2}}))

    result = namespace.kubectl("scale", "modeldeployment/automatic", "--replicas", "5", check=False)

    assert "replicas or autoscaling, not both" in result.stderr
    assert "replicas" not in namespace.get("modeldeployment/automatic")["spec"]


def test_kubectl_explain_documents_the_fields(namespace):
    explained = namespace.kubectl("explain", "modeldeployment.spec.autoscaling").stdout

    assert "Requests in flight for each worker" in explained
    assert "<no description>" not in explained
