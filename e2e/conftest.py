"""One release serves all the tests. The files are numbered because the last one uninstalls it."""

import json

import pytest

from e2e.support.cluster import Namespace, eventually
from e2e.support.release import SMOL, Release
from e2e.support.traffic import RESPONSE_FORMAT

NAMESPACE = "mortise-e2e"


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(900))  # each wait has a shorter limit, and a better message


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "release" in item.fixturenames:
        report.sections.append(("the cluster", Namespace(NAMESPACE).diagnostics()))
    return report


@pytest.fixture(scope="session")
def release():
    """With one model from the chart's values, which is asleep most of the time."""
    sleepy = {"autoscaling": {"minReplicas": 0, "maxReplicas": 2, "targetInFlight": 4, "scaleDownDelaySeconds": 8}}
    with Release(NAMESPACE) as release, release.models_volume():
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
