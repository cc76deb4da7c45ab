"""Is there enough capacity, and is it well used? Mostly by pod, so that one bad worker stands out."""

from scripts.dashboards.panels import board, figure, graph
from scripts.dashboards.queries import WHOLE_RANGE, mean, of_models, percentiles, quantile, rate, share, total

PAGES = of_models("mortise_worker_kv_pages")
PAGES_IN_USE = of_models("mortise_worker_kv_pages", 'state="in_use"')
CACHED, PROMPT = (of_models("mortise_worker_tokens_total", f'type="{kind}"') for kind in ("cached", "prompt"))
OUTPUT = of_models("mortise_worker_tokens_total", 'type=~"sampled|forced"')
QUEUE = of_models("mortise_worker_queue_seconds")
BUSY = of_models("mortise_worker_busy_seconds_total")
WORKERS = 'job="mortise-worker"'

FIGURES = [
    figure("Ready workers", "Now.", "none", total(of_models("mortise_model_replicas", 'state="ready"'))),
    figure(
        "Running", "Requests in a batch now.", "none", total(of_models("mortise_worker_requests", 'state="running"'))
    ),
    figure(
        "Waiting",
        "Requests that wait now for a place in a batch, or for KV pages.",
        "none",
        total(of_models("mortise_worker_requests", 'state="waiting"')),
        {0: "green", 1: "orange"},
    ),
    figure(
        "Queue time, p95",
        "From a request's arrival at a worker to its first step, over the time range.",
        "s",
        quantile(0.95, QUEUE, over=WHOLE_RANGE),
        {0: "green", 1: "orange", 5: "red"},
    ),
    figure(
        "Fullest KV cache",
        "The share of pages that running requests hold now, on the worker that has the most.",
        "percentunit",
        f"max({total(PAGES_IN_USE, 'pod')} / {total(PAGES, 'pod')})",
        {0: "green", 0.75: "orange", 0.9: "red"},
    ),
    figure(
        "Prefix hits",
        "The share of prompt tokens in the time range that were already in a KV cache.",
        "percentunit",
        share(CACHED, PROMPT, over=WHOLE_RANGE),
    ),
]

CAPACITY = [
    graph(
        "Replicas",
        "Desired and ready are the operator's counts. Usable is the fewest that any gateway can send requests to.",
        "none",
        {
            "{{model}} {{state}}": f"max by (model, state) ({of_models('mortise_model_replicas')})",
            "{{model}} usable": f"min by (model) ({of_models('mortise_ready_workers')})",
        },
    ),
    graph(
        "Utilisation",
        "The share of time spent in steps. One request keeps a worker busy, so read it with the batch size.",
        "percentunit",
        {"{{pod}}": rate(BUSY, "pod")},
    ).max(1),
    graph(
        "Output",
        "Sampled and forced tokens.",
        "suffix: tokens/s",
        {"{{pod}}": rate(OUTPUT, "pod")},
        stacked=True,
    ),
]

QUEUES = [
    graph(
        "Requests",
        "Requests that keep waiting call for more workers. For vLLM, all count as running.",
        "none",
        {"{{pod}} {{state}}": total(of_models("mortise_worker_requests"), "pod, state")},
    ),
    graph("Queue time", "From a request's arrival at a worker to its first step.", "s", percentiles(QUEUE)),
    graph(
        "Prefill time",
        "From a request's first step to its first token. It follows the length of the prompt that was not cached.",
        "s",
        percentiles(of_models("mortise_worker_prefill_seconds")),
    ),
]

STEPS = [
    graph(
        "Batch size",
        "The mean number of requests in a step, and maxBatchSize.",
        "none",
        {
            "{{pod}}": mean(of_models("mortise_worker_batch_size"), "pod"),
            "{{model}} limit": f"max by (model) ({of_models('mortise_worker_batch_size_limit')})",
        },
    ),
    graph(
        "Step time",
        "The mean. A worker that is slower than its peers at the same batch size is short of CPU or has a bad GPU.",
        "s",
        {"{{pod}}": f"{rate(BUSY, 'pod')} / {rate(of_models('mortise_worker_batch_size_count'), 'pod')}"},
    ),
    graph(
        "Calls by result",
        "Generate calls by gRPC code. CANCELLED is a client that left, and RESOURCE_EXHAUSTED a full queue.",
        "reqps",
        {"{{code}}": rate(of_models("mortise_rpc_calls_total", 'method="Generate"'), "code")},
        stacked=True,
        colours={"OK": "green"},
    ),
]

KV_CACHE = [
    graph(
        "KV cache in use",
        "The share of pages that running requests hold. Cached prefixes give way, so they count as free.",
        "percentunit",
        {"{{pod}}": f"{total(PAGES_IN_USE, 'pod')} / {total(PAGES, 'pod')}"},
    ).max(1),
    graph(
        "Prefix hits",
        "The share of prompt tokens that were already cached. API keys do not share prefixes.",
        "percentunit",
        {"{{pod}}": share(CACHED, PROMPT, "pod")},
    ).max(1),
    graph(
        "Preemptions",
        "Requests that gave up their pages, to be computed again. Raise kvCacheSize or add workers.",
        "ops",
        {"{{pod}}": rate(of_models("mortise_worker_preemptions_total"), "pod")},
    ),
]

PROCESSES = [
    graph(
        "CPU",
        "Of the worker's process. For vLLM, of the sidecar.",
        "suffix: cores",
        {"{{pod}}": rate(of_models("process_cpu_seconds_total", WORKERS), "pod")},
    ),
    graph(
        "Memory",
        "Resident memory, without a GPU's. On a CPU it grows until every KV page has been used once.",
        "bytes",
        {"{{pod}}": total(of_models("process_resident_memory_bytes", WORKERS), "pod")},
    ),
    graph(
        "Free GPU memory",
        "What a worker's GPU has left. For a worker on a CPU, it is what its node and its limit leave.",
        "bytes",
        {"{{pod}}": total(of_models("mortise_worker_free_memory_bytes"), "pod")},
    ),
]

DASHBOARD = board(
    "workers",
    "Workers",
    "Capacity, queues, batches and KV caches. A vLLM worker reports only its requests, tokens and calls here.",
    FIGURES,
    {"Capacity": [CAPACITY], "Queue and batch": [QUEUES, STEPS], "KV cache": [KV_CACHE], "Processes": [PROCESSES]},
)
