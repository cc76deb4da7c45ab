"""Who uses what? Requests and tokens by the name of the key, for charge-back."""

from scripts.dashboards.panels import board, figure, graph, ranking
from scripts.dashboards.queries import growth, of_models, rate

REQUESTS = of_models("mortise_key_requests_total")
TOKENS = {
    kind: of_models("mortise_key_tokens_total", f'type="{kind}"')
    for kind in ("prompt", "cached", "completion", "abandoned")
}
MEANINGS = {
    "prompt": "Every prompt, whether or not it was cached.",
    "cached": "The part of the prompts that needed no computing.",
    "completion": "All that the models wrote, in replies that failed or were abandoned too.",
    "abandoned": "The part of the prompts and completions whose clients left.",
}

FIGURES = [figure(f"{kind.title()} tokens", MEANINGS[kind], "short", growth(series)) for kind, series in TOKENS.items()]

TOTALS = [
    ranking(
        f"{kind.title()} tokens by key", MEANINGS[kind], "short", "{{key}} on {{model}}", growth(series, "key, model")
    )
    for kind, series in TOKENS.items()
]

RATES = [
    graph(
        "Requests by key",
        "A request that a key's limit refuses has failed.",
        "reqps",
        {"{{key}} {{outcome}}": rate(REQUESTS, "key, outcome")},
        stacked=True,
    ),
    *(
        graph(
            f"{kind.title()} tokens a second",
            MEANINGS[kind],
            "suffix: tokens/s",
            {"{{key}}": rate(TOKENS[kind], "key")},
            stacked=True,
        )
        for kind in ("prompt", "completion")
    ),
]

DASHBOARD = board(
    "usage",
    "Usage",
    "Requests and tokens by API key and model.",
    FIGURES,
    {"In the time range": [TOTALS[:2], TOTALS[2:]], "Over time": [RATES]},
)
