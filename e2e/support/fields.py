"""The smallest valid spec for each field of the CRD, so that no rule can depend on a field that may be absent."""

import yaml

from e2e.support.cluster import CHART

# For fields whose pattern or rule the plainest value of their type would break.
VALUES = {
    "url": "https://llm.example:8443/v1",
    "apiKeyVariable": "UPSTREAM_KEY",
    "call": "$name$arguments",
    "argument": "<$key>$value</>",
    "result": "$result",
    "warmup": ["{}"],
    "kvCacheSize": "1.5Gi",
    "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}},
    "tolerations": [{"key": "a"}],
    "requests": {"cpu": 1, "memory": "1Gi"},
    "limits": {"cpu": 1, "memory": "1Gi"},
}
# What a rule wants beside a field.
COMPANIONS = {
    "vllm": {"engine": "vllm"},
    "canary": {"weight": 1, "aliases": ["a"]},
    "prefetch": {"cacheVolume": {"claimName": "a"}},
    "upstream": {"engine": "upstream"},
    "customToolFormat.trigger": {"opening": "a"},
    "customToolFormat.argument": {"notation": "tags"},
    "customToolFormat.quote": {"notation": "gemma"},
    **{f"tolerations.{name}": {"key": "a"} for name in ("operator", "value", "effect")},
    "tolerations.tolerationSeconds": {"key": "a", "effect": "NoExecute"},
}


def specs_with_one_field():
    """Yields each field's path, and a spec with that field and only what it needs."""
    [version] = yaml.safe_load((CHART / "crds/modeldeployments.yaml").read_text())["spec"]["versions"]
    return _variants(version["schema"]["openAPIV3Schema"]["properties"]["spec"], "")


def _variants(schema, prefix):
    if "items" in schema:
        yield from ((path, [value]) for path, value in _variants(schema["items"], prefix))
    for name, field in schema.get("properties", {}).items():
        own = prefix + name
        for path, value in [(own, _smallest(field, name)), *_variants(field, f"{own}.")]:
            yield path, _smallest(schema) | COMPANIONS.get(own, {}) | {name: value}


def _smallest(schema, name=None):
    if name in VALUES:
        return VALUES[name]
    if "enum" in schema:
        return schema["enum"][0]
    if "items" in schema:
        return [_smallest(schema["items"])]
    if schema.get("type") == "object":
        return {each: _smallest(schema["properties"][each], each) for each in schema.get("required", ())}
    return {"string": "a", "boolean": True}.get(schema.get("type"), 1)
