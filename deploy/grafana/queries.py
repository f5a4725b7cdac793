"""The pieces of PromQL that the dashboards are made of."""

# Numbered so that the worst sorts first.
CONDITIONS = {
    1: ("stopped", "gray"),
    2: ("normal", "green"),
    3: ("learning", "blue"),
    4: ("silent", "purple"),
    5: ("degraded", "orange"),
    6: ("alarm", "red"),
}
GATEWAYS = 'instance=~"$gateway"'


def metric(name: str, *matchers: str) -> str:
    return f"pca_gateway_{name}{{{', '.join([GATEWAYS, *matchers])}}}"


def rate(name: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({metric(name)}[$__rate_interval]))"


def total(name: str, by: str = "") -> str:
    return f"sum by ({by}) (increase({metric(name)}[$__range]))"


def highest(series: str) -> str:
    """Over each step of a graph, so that a long time range hides no spike."""
    return f"(max_over_time({series}[$__interval]) or {series})"


def averaged(series: str) -> str:
    """Over each step of a graph, since it is a lasting difference that raises an alarm."""
    return f"(avg_over_time({series}[$__interval]) or {series})"


def condition(*matchers: str) -> str:
    each = [
        (number, metric("device_condition", *matchers, f'condition="{name}"'))
        for number, (name, _) in CONDITIONS.items()
    ]
    return " or ".join(f"{number} * {series}" for number, series in each)
