"""The chart's Grafana dashboards. `.venv/bin/python -m scripts.dashboards` writes them."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from scripts.dashboards import overview, structured_output, usage, workers

FOLDER = Path(__file__).parents[2] / "charts/mortise/dashboards"


def files() -> dict[str, str]:
    dashboards = (module.DASHBOARD.build() for module in (overview, structured_output, usage, workers))
    return {
        f"{dashboard.uid.removeprefix('mortise-')}.json": json.dumps(dashboard, cls=JSONEncoder, indent=1) + "\n"
        for dashboard in dashboards
    }
