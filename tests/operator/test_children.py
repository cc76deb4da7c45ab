import copy
import json

import httpx
import pytest

from mortise_common.kubernetes import KubernetesError
from mortise_operator.acting.children import ChildRefusedError, Children
from mortise_operator.api.resources import DEPLOYMENTS
from tests.operator.support import client_of, model, planned

DESIRED = planned(model()).children[DEPLOYMENTS]


class Store:
    """Holds one object, fills in a default and checks versions, as the API server does."""

    def __init__(self):
        self.object, self.writes = None, 0

    def __call__(self, request):
        if request.method == "GET":
            return httpx.Response(200, json=self.object) if self.object else httpx.Response(404)
        body = json.loads(request.content)
        if self.object and body["metadata"].get("resourceVersion") != self.object["metadata"]["resourceVersion"]:
            return httpx.Response(409)
        self.writes += 1
        body["metadata"]["resourceVersion"] = str(self.writes)
        body["spec"].setdefault("progressDeadlineSeconds", 600)
        self.object = body
        return httpx.Response(200, json=body)


@pytest.fixture
def store():
    return Store()


@pytest.fixture
async def children(store):
    children = Children(client_of(store))
    assert await children.ensure(DEPLOYMENTS, DESIRED, None) == "Created"
    return children


async def test_the_api_servers_defaults_are_not_taken_for_edits(store, children):
    assert await children.ensure(DEPLOYMENTS, DESIRED, store.object) is None
    assert store.writes == 1


async def test_an_edit_is_undone_but_others_marks_stay(store, children):
    store.object["spec"]["template"]["spec"]["hostNetwork"] = True
    store.object["spec"]["template"]["metadata"]["annotations"] = {"kubectl.kubernetes.io/restartedAt": "noon"}
    store.object["metadata"]["labels"]["team"] = "a"

    assert await children.ensure(DEPLOYMENTS, DESIRED, store.object) == "Restored"

    template = store.object["spec"]["template"]
    assert template["spec"] == DESIRED["spec"]["template"]["spec"]
    assert template["metadata"]["annotations"] == {"kubectl.kubernetes.io/restartedAt": "noon"}
    assert store.object["metadata"]["labels"]["team"] == "a"


async def test_a_deleted_child_is_restored(store, children):
    store.object = None

    assert await children.ensure(DEPLOYMENTS, DESIRED, None) == "Restored"


async def test_a_write_cannot_undo_a_count_that_is_newer_than_the_listing(store, children):
    listed = copy.deepcopy(store.object)
    store.object["spec"]["replicas"], store.object["metadata"]["resourceVersion"] = 5, "newer"

    with pytest.raises(KubernetesError):
        await children.ensure(DEPLOYMENTS, planned(model(threads=2)).children[DEPLOYMENTS], listed)

    assert store.object["spec"]["replicas"] == 5


async def test_someone_elses_object_is_left_alone(store):
    store.object = {"metadata": {"name": "smol-worker"}, "spec": {}}

    with pytest.raises(ChildRefusedError, match="does not belong"):
        await Children(client_of(store)).ensure(DEPLOYMENTS, DESIRED, None)

    assert store.writes == 0
