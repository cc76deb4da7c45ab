"""What the API server makes of the chart and of ModelDeployments. Nothing here starts a pod."""

import pytest
import yaml

from e2e.support.cluster import CHART, ROOT, Namespace, eventually, model_manifest, run

EVERYTHING = {
    "models": {"smol": {"model": "org/model", "replicas": 2}},
    "image": {"pullSecrets": ["registry"]},
    "gateway": {
        "apiKey": {"existingSecret": "keys"},
        "nodeSelector": {"pool": "small"},
        "tolerations": [{"operator": "Exists"}],
        "podAnnotations": {"team": "a"},
        "env": [{"name": "MORTISE_LOG_LEVEL", "value": "debug"}],
    },
    "redis": {"external": {"url": "rediss://redis.example:6380/0?protocol=3", "caSecret": "redis-ca"}},
    "ingress": {"enabled": True, "className": "nginx", "host": "llm.example", "tlsSecret": "tls"},
    "networkPolicy": {"gatewayFrom": [{"namespaceSelector": {"matchLabels": {"role": "ingress"}}}]},
}
LEAST = {
    "gateway": {"apiKey": {"enabled": False}, "podDisruptionBudget": {"enabled": False}, "admissionPolicy": False},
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


def render(namespace, values):
    rendered = namespace.helm("template", "mortise", CHART, values=values).stdout
    return [document for document in yaml.safe_load_all(rendered) if document]


def dry_run(namespace, *documents):
    text = yaml.safe_dump_all(documents)
    return namespace.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", stdin=text, check=False)


def test_the_chart_passes_lint():
    run("helm", "lint", "--strict", CHART)


@pytest.mark.parametrize("values", [{}, EVERYTHING, LEAST], ids=["default", "everything", "least"])
def test_the_api_server_takes_the_chart_without_a_pod_security_warning(namespace, values):
    eventually(lambda: namespace.get("serviceaccount/default"), "the account that a pod needs")

    result = dry_run(namespace, *render(namespace, values))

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
    ],
)
def test_a_mistake_in_the_values_is_named(namespace, values, complaint):
    result = namespace.helm("template", "mortise", CHART, values=values, check=False)

    assert result.returncode != 0
    assert complaint in result.stderr


def test_a_gateway_api_route_leads_to_the_gateway_with_no_timeout(namespace):
    documents = render(namespace, {"httpRoute": {"enabled": True, "parentRefs": [{"name": "public"}]}})

    (route,) = (document for document in documents if document["kind"] == "HTTPRoute")
    assert route["spec"] == {
        "parentRefs": [{"name": "public"}],
        "rules": [{"backendRefs": [{"name": "mortise-gateway", "port": 80}], "timeouts": {"request": "0s"}}],
    }


def test_the_network_policies_open_only_the_gateways_api_to_strangers(namespace):
    """Read from the manifests, because the local cluster's network does not enforce policies."""

    def component(selector):
        return selector["matchLabels"].get("app.kubernetes.io/component", "all")

    policies = [document["spec"] for document in render(namespace, {}) if document["kind"] == "NetworkPolicy"]
    openings = {
        (component(policy["podSelector"]), port["port"]): {component(peer["podSelector"]) for peer in rule["from"]}
        if "from" in rule
        else "anyone"
        for policy in policies
        for rule in policy.get("ingress", [])
        for port in rule["ports"]
    }

    assert [component(policy["podSelector"]) for policy in policies if "ingress" not in policy] == ["all"]
    assert openings == {
        ("gateway", 8000): "anyone",
        ("gateway", 8001): {"operator"},
        ("compiler", 50052): {"gateway", "worker"},
        ("worker", 50051): {"gateway"},
        ("redis", 6379): {"compiler", "worker"},
    }


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"model": None}, "spec.model: Required"),
        ({"replica": 2}, 'unknown field "spec.replica"'),
        ({"replicas": -1}, "spec.replicas"),
        ({"toolFormat": "unheard-of"}, "spec.toolFormat: Unsupported value"),
        ({"kvCacheSize": "4 GB"}, "spec.kvCacheSize"),
        ({"options": {"extra_keys": True}}, "spec.options.extra_keys"),
        ({"warmup": [{"response_format": {}}]}, "spec.warmup[0]"),
        ({"warmup": ["not JSON"]}, "spec.warmup[0]"),
        ({"replicas": 2, "autoscaling": {"maxReplicas": 2}}, "replicas or autoscaling, not both"),
        ({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}, "minReplicas must not exceed maxReplicas"),
        ({"resources": {"requests": {"memory": "2Gi"}, "limits": {"memory": "1Gi"}}}, "memory request must not exceed"),
        ({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": "500m"}}}, "cpu request must not exceed"),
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
