"""One release serves all tests but those of upgrades. The files are numbered because the last one uninstalls it."""

import json

import pytest

from e2e.support.cluster import Namespace, eventually
from e2e.support.release import SMOL, TEAM, VALUES, Release
from e2e.support.traffic import RESPONSE_FORMAT

NAMESPACE = "mortise-e2e"


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(900))  # each wait has a shorter limit, and a better message


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        used = (value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Namespace))
        report.sections += [(f"the namespace {each.name}", each.diagnostics()) for each in dict.fromkeys(used)]
    return report


@pytest.fixture(scope="session")
def team():
    with Namespace(TEAM) as namespace:
        yield namespace


@pytest.fixture(scope="session")
def release(team):
    """With one model from the chart's values, which is asleep most of the time."""
    sleepy = {"autoscaling": {"minReplicas": 0, "maxReplicas": 2, "targetInFlight": 4, "scaleDownDelaySeconds": 8}}
    with Release(NAMESPACE, values=VALUES | {"teams": [team.name]}) as release, release.models_volume():
        try:
            release.install({"sleepy-1.0": SMOL | sleepy})
        except BaseException:
            print(release.diagnostics())
            raise
        yield release


@pytest.fixture(scope="session")
def smol(release):
    """The name of a model with two workers."""
    release.apply_model(
        "smol", replicas=2, aliases=["gpt-4o"], warmup=[json.dumps({"response_format": RESPONSE_FORMAT})]
    )
    release.await_ready("smol")
    return "smol"


@pytest.fixture(scope="session")
def sleepy(release):
    release.await_ready("sleepy-1.0")
    return "sleepy-1.0"


@pytest.fixture
def client(release):
    with release.client() as client:
        yield client


@pytest.fixture
def passing_model(release):
    """Applies a model that is deleted after the test, and then must leave nothing behind."""
    applied = set()

    def apply(name, **spec):
        applied.add(name)
        release.apply_model(name, **spec)
        return name

    yield apply
    release.kubectl("delete", "modeldeployments", *applied, "--ignore-not-found")
    theirs = (
        "pods,deployments,services,poddisruptionbudgets",
        "--selector",
        f"mortise.dev/model in ({','.join(applied)})",
    )
    eventually(
        lambda: not release.kubectl("get", *theirs, "--output", "name").stdout, f"the children of {applied} to go"
    )
