"""The dashboards and alerts as files. e2e/ runs their queries against a real Prometheus."""

import json
import re
from itertools import combinations

import pytest
import yaml

from scripts import dashboards
from tests.chart.test_chart import CHART, ROOT

COMMITTED = {path.name: path.read_text() for path in sorted(dashboards.FOLDER.iterdir())}
each_dashboard = pytest.mark.parametrize("dashboard", [*map(json.loads, COMMITTED.values())], ids=[*COMMITTED])


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def test_the_dashboards_are_those_of_the_script():
    assert dashboards.files() == COMMITTED, "run `python -m scripts.dashboards`"


@each_dashboard
def test_every_panel_is_described_and_follows_the_variables(dashboard):
    assert [variable["name"] for variable in dashboard["templating"]["list"]] == ["datasource", "namespace", "model"]
    for panel in panels(dashboard):
        assert panel["description"].endswith(".")
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert {part["datasource"]["uid"] for part in (panel, *panel["targets"])} == {"${datasource}"}
        for target in panel["targets"]:
            assert all('namespace="$namespace"' in labels for labels in re.findall(r"{.*?}", target["expr"]))


@each_dashboard
def test_the_panels_fill_their_lines_and_do_not_overlap(dashboard):
    def cells(x, y, w, h):
        return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}

    areas = [cells(**panel["gridPos"]) for panel in dashboard["panels"]]

    assert not any(one & other for one, other in combinations(areas, 2))
    covered = set().union(*areas)
    assert covered == {(column, row) for column in range(24) for _, row in covered}
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(areas)


def test_every_alert_has_a_runbook_entry_that_states_its_severity_and_its_wait():
    groups = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    rules = [rule for group in groups for rule in group["rules"]]

    entries = re.findall(r"^### (\w+)\n\n\*(\w+), after (\d+) minutes\.\*", (ROOT / "docs/alerts.md").read_text(), re.M)

    assert entries == [(rule["alert"], rule["labels"]["severity"].title(), rule["for"].rstrip("m")) for rule in rules]
