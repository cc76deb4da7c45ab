"""Do replies fit their constraints, and what does that cost? Outcomes first, then the caches and the compiler."""

from scripts.dashboards.panels import board, figure, graph
from scripts.dashboards.queries import WHOLE_RANGE, of_models, of_namespace, quantile, rate, share, total


def replies(*matchers: str) -> str:
    return of_models("mortise_replies_total", 'constraint!="none"', *matchers)


def outcome_share(outcomes: str) -> str:
    return share(replies(f'outcome=~"{outcomes}"'), replies(), over=WHOLE_RANGE)


LOOKUPS = of_models("mortise_grammar_lookups_total")
FORCED, OUTPUT = (of_models("mortise_tokens_total", f'type="{kind}"') for kind in ("forced", "completion"))
COMPILES = of_namespace("mortise_compile_duration_seconds")
CACHE_COLOURS = {"gateway|worker": "green", "compiler": "blue", "redis": "purple", "miss": "orange"}

FIGURES = [
    figure("Constrained replies", "The mean rate over the time range.", "reqps", rate(replies(), over=WHOLE_RANGE)),
    figure(
        "Valid",
        "The share in the time range that fit its constraint: at once, after a retry, or closed early.",
        "percentunit",
        outcome_share("valid|regenerated|closed_early"),
        {0: "red", 0.9: "orange", 0.98: "green"},
    ),
    figure(
        "Cut",
        "The share in the time range that ran out of tokens, and ended in `length`.",
        "percentunit",
        outcome_share("cut"),
        {0: "green", 0.02: "orange", 0.1: "red"},
    ),
    figure(
        "Refused",
        "The share in the time range whose constraint did not compile, or whose output could not be made valid.",
        "percentunit",
        outcome_share("refused"),
        {0: "green", 0.01: "orange", 0.05: "red"},
    ),
    figure(
        "Grammar cache hits",
        "The share of constraints in the time range that needed no compiling.",
        "percentunit",
        share(of_models("mortise_grammar_lookups_total", 'cache!="miss"'), LOOKUPS, over=WHOLE_RANGE),
    ),
    figure(
        "Tokens forced",
        "The share of output tokens in the time range that the grammar chose without sampling.",
        "percentunit",
        share(FORCED, OUTPUT, over=WHOLE_RANGE),
    ),
]

OUTCOMES = [
    graph(
        "Replies by outcome",
        "valid: fit at once. regenerated: fit after a retry. closed_early: steered to a valid end before max_tokens. "
        "cut: ended in `length`. refused: a 400 for the constraint, or a 422 for the output.",
        "reqps",
        {"{{outcome}}": rate(replies(), "outcome")},
        stacked=True,
        colours={"valid": "green", "regenerated": "blue", "closed_early": "yellow", "cut": "orange", "refused": "red"},
    ),
    graph(
        "Cut or refused, by model",
        "The share of constrained replies that left the client with nothing to parse.",
        "percentunit",
        {"{{model}}": share(replies('outcome=~"cut|refused"'), replies(), "model")},
    ),
    graph(
        "Overruled values, by keyword",
        "Values that are valid, but not what the model wanted. A steady rate means a schema that is too narrow.",
        "ops",
        {"{{keyword}}": rate(of_models("mortise_overruled_values_total"), "keyword")},
        stacked=True,
    ),
]

CONSTRAINTS = [
    graph(
        "Replies by constraint",
        "What clients ask for. 'none' is free text.",
        "reqps",
        {"{{constraint}}": rate(of_models("mortise_replies_total"), "constraint")},
        stacked=True,
    ),
    graph(
        "How the constraint was held",
        "fsm: a token index. cfg: the grammar itself. upstream: by the provider. validated: only checked afterwards.",
        "reqps",
        {"{{tier}}": rate(of_models("mortise_constrained_replies_total"), "tier")},
        stacked=True,
    ),
    graph(
        "Tokens forced, by model",
        "The share of output tokens that the grammar chose without sampling. They cost no step of their own.",
        "percentunit",
        {"{{model}}": share(FORCED, OUTPUT, "model")},
    ),
]

CACHES = [
    graph(
        "Where the gateway found the grammar",
        "Steady misses mean that clients vary their schemas, as by putting data in an enum.",
        "ops",
        {"{{cache}}": rate(LOOKUPS, "cache")},
        stacked=True,
        colours=CACHE_COLOURS,
    ),
    graph(
        "Where workers found the index",
        "After a miss the worker runs the grammar itself, and the reply is as valid.",
        "ops",
        {"{{cache}}": rate(of_models("mortise_worker_index_lookups_total"), "cache")},
        stacked=True,
        colours=CACHE_COLOURS,
    ),
    graph(
        "Redis errors",
        "Of all models. Commands that failed, or were skipped while Redis was away. Only stored responses need them.",
        "ops",
        {"{{component}}": rate(of_namespace("mortise_redis_errors_total"), "component")},
    ),
]

COMPILER = [
    graph(
        "Compile time",
        "A request waits for the text. The index is built in the background. The wait for a process is included.",
        "s",
        {f"{{{{artifact}}}} p{percent}": quantile(percent / 100, COMPILES, "artifact") for percent in (50, 99)},
    ),
    graph(
        "Compiles",
        "refused: the constraint has no such artifact, or its job hit a cap. failed: the compiler is at fault.",
        "ops",
        {"{{artifact}} {{outcome}}": rate(of_namespace("mortise_compile_duration_seconds_count"), "artifact, outcome")},
        colours={".* failed": "red"},
    ),
    graph(
        "Jobs",
        "Running or waiting. If they pile up, add compiler replicas or CPU.",
        "none",
        {"{{pod}}": total(of_namespace("mortise_compiler_jobs"), "pod")},
    ),
]

DASHBOARD = board(
    "structured-output",
    "Structured output",
    "How tool calls and constrained replies end, and how the grammar caches and the compiler are doing.",
    FIGURES,
    {"Outcomes": [OUTCOMES, CONSTRAINTS], "Caches": [CACHES], "Compiler, for all models": [COMPILER]},
)
