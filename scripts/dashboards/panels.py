"""The look that the dashboards share: a line of figures on top, then rows of graphs, from symptoms down to causes."""

from collections.abc import Mapping, Sequence
from itertools import count
from string import ascii_uppercase

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "mortise"
_COLUMNS = 24
# A ratio or a percentile of no requests is not a number.
_IDLE = models.DashboardSpecialValueMapOptions(models.SpecialValueMatch.NA_N, models.ValueMappingResult("idle", "text"))

Panel = bargauge.Panel | stat.Panel | timeseries.Panel


def figure(title: str, description: str, unit: str, query: str, colours: Mapping[float, str] = {}) -> stat.Panel:
    """One number. Each of `colours` holds from its value upwards."""
    steps = [models.Threshold(value or None, colour) for value, colour in ({0: "text"} | dict(colours)).items()]
    return (
        _described(stat.Panel(), title, description, unit)
        .height(4)
        .with_target(prometheus.Dataquery().datasource(SOURCE).ref_id("A").expr(query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .mappings([models.SpecialValueMap(options=_IDLE)])
    )


def ranking(title: str, description: str, unit: str, legend: str, query: str) -> bargauge.Panel:
    """A bar for each series of an instant query."""
    target = prometheus.Dataquery().datasource(SOURCE).ref_id("A").expr(f"sort_desc({query})").legend_format(legend)
    return (
        _described(bargauge.Panel(), title, description, unit)
        .height(9)
        .min(0)
        .with_target(target.instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(styles.VizOrientation.HORIZONTAL)
        .color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
    )


def graph(
    title: str,
    description: str,
    unit: str,
    queries: Mapping[str, str],
    *,
    stacked: bool = False,
    colours: Mapping[str, str] = {},
) -> timeseries.Panel:
    """`queries` are by legend, and `colours` by a pattern of the legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.TABLE)
    panel = (
        _described(timeseries.Panel(), title, description, unit)
        .height(9)
        .min(0)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM).calcs(["lastNotNull", "max"]))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING))
        .color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
        .fill_opacity(40 if stacked else 0)
        .stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL if stacked else styles.StackingMode.NONE))
    )
    for letter, (name, query) in zip(ascii_uppercase, queries.items(), strict=False):
        target = prometheus.Dataquery().datasource(SOURCE).ref_id(letter)
        panel.with_target(target.expr(query).legend_format(name).range())
    for pattern, colour in colours.items():
        fixed = models.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
        panel.override_by_regexp(f"/^({pattern})$/", [fixed])
    return panel


def board(
    uid: str, title: str, description: str, figures: Sequence[Panel], rows: Mapping[str, Sequence[Sequence[Panel]]]
) -> dashboard.Dashboard:
    """`rows` holds, under each heading, lines of panels that share the width equally."""
    siblings = dashboard.DashboardLink("Mortise").type(models.DashboardLinkType.DASHBOARDS).tags([_TAG])
    built = (
        dashboard.Dashboard(f"Mortise / {title}")
        .uid(f"mortise-{uid}")
        .description(description)
        .tags([_TAG])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(siblings.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("namespace", 'up{job="mortise-gateway"}'))
        .with_variable(
            _variable("model", 'mortise_requests_in_flight{namespace="$namespace"}')
            .multi(True)
            .include_all(True)
            .all_value(".*")  # which also takes in the requests that were refused before their model was known
            .current(models.VariableOption(text=["All"], value=["$__all"]))
        )
    )
    ids = count(1)
    for heading, lines in ({"": [figures]} | dict(rows)).items():
        if heading:
            built.with_row(dashboard.Row(heading).id(next(ids)))
        for line in lines:
            for panel in line:
                built.with_panel(panel.id(next(ids)).span(_COLUMNS // len(line)))
    return built


def _described(panel: Panel, title: str, description: str, unit: str) -> Panel:
    return panel.title(title).description(description).unit(unit).datasource(SOURCE)


def _variable(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )
