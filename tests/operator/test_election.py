from types import SimpleNamespace

from mortise_operator.control.election import Election
from tests.operator.support import client_of
from tests.operator.test_children import Store


async def test_one_operator_leads_until_it_resigns_or_falls_silent(monkeypatch):
    clock = SimpleNamespace(now=100)
    monkeypatch.setattr("mortise_operator.control.election.time", SimpleNamespace(monotonic=lambda: clock.now))
    store = Store()
    one, two = (Election(client_of(store), "lease", name) for name in ("one", "two"))

    async def after(seconds, *campaigning):
        clock.now += seconds
        for each in campaigning:
            await each.campaign()
        return one.leads(), two.leads()

    assert await after(0, one, two) == await after(20, one, two) == (True, False)
    assert await after(12, two) == (False, False)
    assert await after(4, two) == await after(1, one, two) == (False, True)
    await two.resign()
    assert await after(0, one, two) == (True, False)
