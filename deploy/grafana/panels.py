"""The kinds of panel and variable that the dashboards are made of, in the classic schema that every Grafana loads."""

from collections.abc import Mapping
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as kinds
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
States = Mapping[int, tuple[str, str]]  # a value's text and colour


def new_dashboard(name: str, description: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Dashboards").type(kinds.DashboardLinkType.DASHBOARDS).tags(["pca-gateway"])
    others.build().placement = None  # the SDK's default hides the links in a menu
    gateways = variable("gateway", 'label_values(up{job="pca-gateway"}, instance)')
    return (
        dashboard.Dashboard(f"pca-gateway: {name}")
        .uid(f"pca-gateway-{name}")
        .description(description)
        .tags(["pca-gateway"])
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(kinds.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(gateways.multi(True).include_all(True).current(kinds.VariableOption(text="All", value="$__all")))
    )


def variable(name: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(query)
        .refresh(kinds.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(kinds.VariableSort.NATURAL_ASC)
    )


def figure(title: str, description: str, unit: str, query: str, red_from: float | None = None) -> stat.Panel:
    """One number, as of now. It is never green: no data must not look like good news."""
    panel = _panel(stat.Panel(), title, description, unit, [_query(query).instant()], 4, 4)
    steps = [] if red_from is None else [kinds.Threshold(value=red_from, color="red")]
    panel.reduce_options(common.ReduceDataOptions().calcs(["last"]))
    return panel.thresholds(_thresholds("text", *steps)).graph_mode(options.BigValueGraphMode.NONE).no_value("no data")


def graph(title: str, description: str, unit: str, queries: Mapping[str, str], width: int = 12) -> timeseries.Panel:
    """`queries` are by legend."""
    targets = [_query(query).range().legend_format(legend) for legend, query in queries.items()]
    return (
        _panel(timeseries.Panel(), title, description, unit, targets, width, 8)
        .legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    )


def ratio_graph(title: str, description: str, queries: Mapping[str, str], width: int = 12) -> timeseries.Panel:
    """On a log scale, with the limit as a line at 1."""
    return (
        graph(title, description, "suffix:×", queries, width)
        .scale_distribution(common.ScaleDistributionConfig().type(options.ScaleDistribution.LOG).log(10))
        .axis_soft_max(2)
        .thresholds(_thresholds("transparent", kinds.Threshold(value=1, color="red")))
        .thresholds_style(common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED))
    )


def timeline(title: str, description: str, queries: Mapping[str, str], states: States) -> statetimeline.Panel:
    targets = [_query(query).range().legend_format(legend) for legend, query in queries.items()]
    return (
        _panel(statetimeline.Panel(), title, description, "none", targets, 24, 7)
        # With colours by threshold, the timeline would show the thresholds' ranges in place of the states.
        .color_scheme(dashboard.FieldColor().mode(kinds.FieldColorModeId.FIXED).fixed_color("gray"))
        .mappings(mappings(states))
        .merge_values(True)
        .legend(common.VizLegendOptions().show_legend(False))
        .no_value("no alarms")
    )


def listing(
    title: str, description: str, labels: Mapping[str, str], values: Mapping[str, str], width: int, height: int = 8
) -> table.Panel:
    """A table as of now. Its columns are `labels` (name: heading), then `values` (heading: query).

    The query of a lone heading "" only chooses the rows.
    """
    targets = [_query(query).instant().format(PromQueryFormat.TABLE) for query in values.values()]
    fields = ["Value"] if len(values) == 1 else [f"Value #{_ref(at)}" for at in range(len(values))]
    headings = {**labels, **{field: heading for field, heading in zip(fields, values, strict=True) if heading}}
    steps = {
        "merge": {},
        "filterFieldsByName": {"include": {"names": list(headings)}},
        "organize": {"indexByName": {name: at for at, name in enumerate(headings)}, "renameByName": headings},
    }
    return _panel(table.Panel(), title, description, "none", targets, width, height).transformations(
        [kinds.DataTransformerConfig(id_val=name, options=given) for name, given in steps.items()]
    )


def mappings(states: States) -> list[Any]:
    results = {str(value): kinds.ValueMappingResult(text=text, color=color) for value, (text, color) in states.items()}
    return [kinds.ValueMap(options=results)]


def properties(**values: object) -> list[kinds.DynamicConfigValue]:
    """For an override of one column. `cell` is how its cells are drawn."""
    names = {"cell": "custom.cellOptions"}
    return [kinds.DynamicConfigValue(id_val=names.get(name, name), value=value) for name, value in values.items()]


def _panel(
    panel: Any, title: str, description: str, unit: str, targets: list[prometheus.Dataquery], width: int, height: int
) -> Any:
    panel.title(title).description(description).unit(unit).datasource(SOURCE).span(width).height(height)
    return panel.targets([target.ref_id(_ref(at)) for at, target in enumerate(targets)])


def _query(expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression)


def _ref(at: int) -> str:
    return chr(ord("A") + at)


def _thresholds(base: str, *steps: kinds.Threshold) -> dashboard.ThresholdsConfig:
    steps = (kinds.Threshold(color=base), *steps)
    return dashboard.ThresholdsConfig().mode(kinds.ThresholdsMode.ABSOLUTE).steps(list(steps))
