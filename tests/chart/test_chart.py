"""What can be checked without Helm or a cluster. The rest is in e2e/."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from mortise_cli.main import mortise
from mortise_common.api.spec import ModelDeployment, ModelDeploymentSpec
from mortise_operator.api.crd import definition
from mortise_proto import PROTOCOL
from mortise_proto.v2 import worker_pb2

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/mortise"
MANUAL = ROOT / "docs/kubernetes.md"


def load(path):
    return yaml.safe_load(path.read_text())


def fields(schema, path=""):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}{name}", field
        yield from fields(field, f"{path}{name}.")


def test_the_crd_is_that_of_the_python_definition():
    assert load(CHART / "crds/modeldeployments.yaml") == definition(), "run scripts/crd.py"


@pytest.mark.parametrize("part", ["spec", "status"])
def test_every_field_has_a_description_for_kubectl_explain(part):
    schema = definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part]

    assert [path for path, field in fields(schema) if not field.get("description")] == []


def test_the_manual_names_every_field_of_the_spec():
    manual = MANUAL.read_text()

    assert [field.alias for field in ModelDeploymentSpec.model_fields.values() if f"`{field.alias}" not in manual] == []


def test_the_default_values_fit_their_schema():
    jsonschema.validate(load(CHART / "values.yaml"), json.loads((CHART / "values.schema.json").read_text()))


@pytest.mark.parametrize(
    ("origin", "fits"),
    [("https://app.example.com", True), ("*", True), ("app.example.com", False), ("https://*.example.com", False)],
)
def test_an_origin_that_would_stop_the_gateway_is_refused_at_install(origin, fits):
    values = load(CHART / "values.yaml")
    values["gateway"]["corsOrigins"] = [origin]
    schema = json.loads((CHART / "values.schema.json").read_text())

    assert jsonschema.validators.validator_for(schema)(schema).is_valid(values) == fits


def test_the_chart_names_the_protocol_of_this_version():
    assert f'define "mortise.protocol" }}}}{PROTOCOL}{{{{' in (CHART / "templates/_names.tpl").read_text()
    assert f"mortise.{PROTOCOL}" == worker_pb2.DESCRIPTOR.package


@pytest.mark.parametrize(
    ("template", "commands"),
    [
        ("gateway.yaml", ["gateway"]),
        ("compiler.yaml", ["compiler"]),
        ("operator.yaml", ["operator"]),
        ("_redis.tpl", ["gateway", "compiler", "worker"]),
        ("_pods.tpl", ["gateway"]),
        ("_keys.tpl", ["gateway"]),
        ("_services.tpl", ["gateway", "compiler", "operator", "worker", "sidecar"]),
    ],
)
def test_every_variable_that_the_chart_sets_is_read(template, commands):
    given = set(re.findall(r"name: (MORTISE_\w+)", (CHART / "templates" / template).read_text()))

    assert given
    for command in commands:
        assert given <= {flag.envvar for flag in mortise.get_command(None, command).params}


@pytest.mark.parametrize("example", sorted((ROOT / "examples/kubernetes").glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_are_valid(example):
    (manifest,) = (found for found in yaml.safe_load_all(example.read_text()) if found["kind"] == "ModelDeployment")

    assert ModelDeployment.from_manifest(manifest).metadata.name == manifest["metadata"]["name"]
