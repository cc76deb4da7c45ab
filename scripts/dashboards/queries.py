"""PromQL, within the namespace and the models that a dashboard's variables choose."""

RECENT = "$__rate_interval"
WHOLE_RANGE = "$__range"
# For a headline figure. Over the whole range, a fresh incident would hardly show.
LATELY = "5m"


def of_namespace(metric: str, *matchers: str) -> str:
    """For series that have no model, and would vanish when one is chosen."""
    return metric + "{" + ", ".join(('namespace="$namespace"', *matchers)) + "}"


def of_models(metric: str, *matchers: str) -> str:
    return of_namespace(metric, 'model=~"$model"', *matchers)


def total(series: str, by: str = "") -> str:
    return f"sum by ({by}) ({series})" if by else f"sum({series})"


def rate(counter: str, by: str = "", over: str = RECENT) -> str:
    return total(f"rate({counter}[{over}])", by)


def growth(counter: str, by: str = "") -> str:
    """Over the whole range. `increase` would miss what a series was born with, so that is added."""
    born_with = f"min_over_time({counter}[{WHOLE_RANGE}]) unless {counter} offset {WHOLE_RANGE}"
    increase = f"increase({counter}[{WHOLE_RANGE}])"
    return total(f"({increase} + ({born_with})) or {increase} or ({born_with})", by)


def share(part: str, whole: str, by: str = "", over: str = RECENT) -> str:
    """Of two counters. It is 0, and not absent, until the part has happened once."""
    return f"({rate(part, by, over)} or 0 * {rate(whole, by, over)}) / {rate(whole, by, over)}"


def quantile(fraction: float, histogram: str, by: str = "", over: str = RECENT) -> str:
    buckets = histogram.replace("{", "_bucket{", 1)
    return f"histogram_quantile({fraction}, {rate(buckets, f'{by}, le' if by else 'le', over)})"


def percentiles_by_model(histogram: str) -> dict[str, str]:
    return {f"{{{{model}}}} p{percent}": quantile(percent / 100, histogram, "model") for percent in (50, 95)}


def percentiles(histogram: str) -> dict[str, str]:
    return {f"p{percent}": quantile(percent / 100, histogram) for percent in (50, 95, 99)}


def mean(histogram: str, by: str = "") -> str:
    return " / ".join(rate(histogram.replace("{", suffix + "{", 1), by) for suffix in ("_sum", "_count"))
