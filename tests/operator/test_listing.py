import httpx
import pytest

from mortise_common.kubernetes import KubernetesError
from mortise_operator.observing.listing import Listing
from tests.operator.support import client_of, model, pod, spec_of

SURGING = model(rollout={"surgeOnDrain": True})


async def observed(**statuses):
    """Lists one worker on a cordoned node. `statuses` are the answers to a path that ends in that word."""

    def api_server(request):
        last = request.url.path.rpartition("/")[2]
        body = {"items": [pod(SURGING)] if last == "pods" else [], "spec": {"unschedulable": True}}
        return httpx.Response(statuses.get(last, 200), json=body)

    listing = await Listing.read(client_of(api_server), "")
    return await listing.observe(SURGING, spec_of(SURGING))


@pytest.mark.parametrize(("status", "drained"), [(200, {"node"}), (404, set()), (403, None)])
async def test_a_node_is_drained_or_gone_or_may_not_be_read(status, drained):
    assert (await observed(node=status)).drained_nodes == drained


async def test_leader_worker_set_need_not_be_installed():
    assert (await observed()).has_group_crd
    assert not (await observed(leaderworkersets=404)).has_group_crd


@pytest.mark.parametrize("statuses", [{"jobs": 404}, {"leaderworkersets": 403}, {"node": 500}])
async def test_any_other_failure_is_not_taken_for_an_empty_cluster(statuses):
    with pytest.raises(KubernetesError):
        await observed(**statuses)
