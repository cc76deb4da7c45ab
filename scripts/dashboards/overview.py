"""Is the service well? Traffic, errors, latency and saturation as clients see them, then the services behind."""

from scripts.dashboards.panels import board, figure, graph
from scripts.dashboards.queries import (
    LATELY,
    of_models,
    of_namespace,
    percentiles,
    percentiles_by_model,
    quantile,
    rate,
    share,
    total,
)

REQUESTS = of_models("mortise_requests_total")
FAILED = of_models("mortise_requests_total", 'status=~"5.."')
FIRST_TOKEN = of_models("mortise_time_to_first_token_seconds")
NEXT_TOKEN = of_models("mortise_time_per_output_token_seconds")
OUTPUT = of_models("mortise_tokens_total", 'type="completion"')
READY = 'condition="Ready"'
SERVICES = 'job=~"mortise-(gateway|compiler|operator)"'

FIGURES = [
    figure("Requests", "The mean rate over the last five minutes.", "reqps", rate(REQUESTS, over=LATELY)),
    figure(
        "Server errors",
        "The share of requests in the last five minutes that ended in a 5xx, streams that failed midway included.",
        "percentunit",
        share(FAILED, REQUESTS, over=LATELY),
        {0: "green", 0.01: "orange", 0.05: "red"},
    ),
    figure(
        "First token, p95",
        "From a request's arrival to its first token, over the last five minutes.",
        "s",
        quantile(0.95, FIRST_TOKEN, over=LATELY),
        {0: "green", 2.5: "orange", 10: "red"},
    ),
    figure(
        "Time per token, p95",
        "The mean gap between the tokens of a reply, over the last five minutes.",
        "s",
        quantile(0.95, NEXT_TOKEN, over=LATELY),
    ),
    figure("Output", "The mean rate over the last five minutes.", "suffix: tokens/s", rate(OUTPUT, over=LATELY)),
    figure(
        "Models not ready",
        "ModelDeployments whose Ready condition is false now. A sleeping model is ready.",
        "none",
        total("1 - " + of_models("mortise_model_condition", READY)),
        {0: "green", 1: "orange"},
    ),
]

TRAFFIC = [
    graph(
        "Requests by model",
        "Requests that were refused before their model was known, as for a wrong key, are under 'none'.",
        "reqps",
        {"{{model}}": f'label_replace({rate(REQUESTS, "model")}, "model", "none", "model", "")'},
        stacked=True,
    ),
    graph(
        "Requests by status",
        "499 means that the client left. A stream that fails midway counts under its error's status.",
        "reqps",
        {"{{status}}": rate(REQUESTS, "status")},
        stacked=True,
        colours={"2..": "green", "429": "orange", "5..": "red"},
    ),
    graph(
        "Errors by cause",
        "By the code in the error's body. A 4xx is the client's to mend, and a 5xx ours.",
        "reqps",
        {"{{status}} {{code}}": rate(of_models("mortise_requests_total", 'status=~"[45].."'), "status, code")},
    ),
]

LATENCY = [
    graph(
        "Time to first token",
        "It includes compiling, the queue, the prompt, and the wait for a sleeping model.",
        "s",
        percentiles_by_model(FIRST_TOKEN),
    ),
    graph(
        "Time per output token",
        "The mean gap between the tokens of each reply. It grows with the batch, and forced tokens lower it.",
        "s",
        percentiles_by_model(NEXT_TOKEN),
    ),
    graph(
        "Request duration by route, p95",
        "To the last byte, so it follows the length of the replies.",
        "s",
        {"{{route}}": quantile(0.95, of_models("mortise_request_duration_seconds"), "route")},
    ),
]

LOAD = [
    graph(
        "Requests in flight",
        "What autoscaling follows. Held requests wait in a gateway for a model that has no worker.",
        "none",
        {
            "{{model}}": total(of_models("mortise_requests_in_flight"), "model"),
            "{{model}} held": total(of_models("mortise_requests_held"), "model"),
        },
    ),
    graph(
        "Tokens",
        "Cached tokens are the part of the prompts that needed no computing.",
        "suffix: tokens/s",
        {"{{type}}": rate(of_models("mortise_tokens_total", 'type=~"prompt|cached|completion"'), "type")},
    ),
    graph(
        "Recoveries",
        "Calls that lost their worker and went to another, and requests that a fallback model served.",
        "reqps",
        {
            "{{model}} lost its worker": rate(of_models("mortise_lost_workers_total"), "model"),
            "{{model}} fell back": rate(of_models("mortise_fallbacks_total"), "model"),
        },
    ),
]

MODELS = [
    graph(
        "State of each model",
        "The reason of its Ready condition. `kubectl get modeldeployments -o wide` has the message.",
        "none",
        {"{{model}}: {{reason}}": f"count by (model, reason) ({of_models('mortise_model_condition', READY)})"},
        stacked=True,
        colours={".*: (Serving|Asleep|Waking|Reachable)": "green"},
    ),
    graph(
        "Requests that got no worker",
        "Refused for an outage, expired or left while they were held, or passed on to a fallback.",
        "reqps",
        {"{{model}} {{outcome}}": rate(of_models("mortise_unserved_requests_total"), "model, outcome")},
    ),
    graph(
        "Versions of shared aliases",
        "Each version's requests, by the outcomes that a canary is judged on.",
        "reqps",
        {"{{model}} {{outcome}}": rate(of_models("mortise_split_requests_total"), "model, outcome")},
        stacked=True,
    ),
]

PODS = [
    graph(
        "Pods that answer",
        "Of the whole release. The Workers dashboard has the workers.",
        "none",
        {"{{job}}": total(of_namespace("up", SERVICES), "job")},
    ),
    graph(
        "CPU",
        "A gateway uses about one core at most, so add replicas as it nears that. Compile jobs are not counted.",
        "suffix: cores",
        {"{{pod}}": rate(of_namespace("process_cpu_seconds_total", SERVICES), "pod")},
    ),
    graph(
        "Memory",
        "Resident memory of each service's main process.",
        "bytes",
        {"{{pod}}": total(of_namespace("process_resident_memory_bytes", SERVICES), "pod")},
    ),
]

OPERATOR = [
    graph(
        "Reconciles",
        "Of all models. Each is reconciled on a change and every ten seconds. The operator's log explains an error.",
        "ops",
        {"{{result}}": rate(of_namespace("mortise_reconciles_total"), "result")},
        colours={"ok": "green", "error": "red"},
    ),
    graph(
        "Time of a pass",
        "To list the namespace and reconcile every model. It is mostly the API server's time.",
        "s",
        percentiles(of_namespace("mortise_reconcile_duration_seconds")),
    ),
]

DASHBOARD = board(
    "overview",
    "Overview",
    "Traffic, errors, latency and load as clients see them, and the health of the gateway, compiler and operator.",
    FIGURES,
    {
        "Traffic and errors": [TRAFFIC],
        "Latency": [LATENCY],
        "Load": [LOAD],
        "Models": [MODELS],
        "Services": [PODS, OPERATOR],
    },
)
