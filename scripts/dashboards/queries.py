"""PromQL, within the namespace and the models that a dashboard's variables choose."""

RECENT = "$__rate_interval"
WHOLE_RANGE = "$__range"


def of_namespace(metric: str, *matchers: str) -> str:
    """For series that have no model, and would vanish when one is chosen."""
    return metric + "{" + ", ".join(('namespace="$namespace"', *matchers)) + "}"


def of_models(metric: str, *matchers: str) -> str:
    return of_namespace(metric, 'model=~"$model"', *matchers)


def total(series: str, by: str = "") -> str:
    return f"sum by ({by}) ({series})" if by else f"sum({series})"


def rate(counter: str, by: str = "", over: str = RECENT) -> str:
    return total(f"rate({counter}[{over}])", by)


def share(part: str, whole: str, by: str = "", over: str = RECENT) -> str:
    """Of two counters. It is 0, and not absent, until the part has happened once."""
    return f"({rate(part, by, over)} or 0 * {rate(whole, by, over)}) / {rate(whole, by, over)}"


def quantile(fraction: float, histogram: str, by: str = "", over: str = RECENT) -> str:
    buckets = histogram.replace("{", "_bucket{", 1)
    return f"histogram_quantile({fraction}, {rate(buckets, f'{by}, le' if by else 'le', over)})"


def percentiles(histogram: str) -> dict[str, str]:
    return {f"p{percent}": quantile(percent / 100, histogram) for percent in (50, 95, 99)}


def mean(histogram: str, by: str = "") -> str:
    return " / ".join(rate(histogram.replace("{", suffix + "{", 1), by) for suffix in ("_sum", "_count"))
