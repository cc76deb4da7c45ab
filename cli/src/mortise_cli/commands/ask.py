"""`mortise ask`: one answer, or a batch of them."""

from pathlib import Path
from typing import Any

import click

from mortise_cli.client import inputs, options, streams
from mortise_cli.client.options import BATCH_RETRY_SECONDS, Target, client_command, text

_BATCH_FLAGS = ("output", "resume", "retry_failed", "concurrency")
_OPTION_FLAGS = ("close_on_budget", "on_overrule", "key_order", "whitespace")


def _options(_context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, object]:
    """Reads NAME=VALUE pairs. The gateway judges them, as it may know options that this command does not."""
    options: dict[str, object] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not name.strip() or not equals:
            raise click.BadParameter("write it as NAME=VALUE, such as extra_keys=true.")
        word = value.strip()
        options[name.strip().replace("-", "_")] = {"true": True, "false": False}.get(word.lower(), word)
    return options


@click.command()
@click.argument("prompt", required=False, type=text)
@click.option("--image", metavar="FILE", multiple=True, help="Show the model this image. May be repeated.")
@click.option("--json", is_flag=True, help="Answer with a JSON object.")
@click.option("--schema", metavar="FILE", help="Answer with JSON that fits this schema.")
@click.option("--example", metavar="FILE", multiple=True, help="Answer with JSON shaped like this. May be repeated.")
@click.option("--regex", metavar="PATTERN", type=text, help="Answer with a match of this pattern.")
@click.option("--choice", type=text, multiple=True, help="Answer with one of these. Repeat it, or give one a,b,c.")
@click.option("--grammar", metavar="FILE", help="Answer in this Lark or GBNF grammar.")
@click.option("--tools", metavar="FILE", help="Answer with a JSON list of calls to these tools.")
@click.option("--tool-choice", type=text, help="`required` (the default), `auto`, or a tool's name for one call of it.")
@options.model
@click.option("--system", "-s", type=text, help="A system message.")
@click.option("--max-tokens", type=click.IntRange(min=1), help="By default, the rest of the model's context.")
@click.option("--temperature", "-t", type=click.FloatRange(0, 2), help="0 is greedy. By default 1.")
@click.option("--seed", type=int, help="For a repeatable answer.")
@click.option("--close-on-budget", is_flag=True, help="End a constrained answer validly within --max-tokens.")
@click.option(
    "--on-overrule",
    type=click.Choice(["retry", "accept", "refuse"]),
    help="What to do when the model wants a value that the constraint forbids. By default, retry.",
)
@click.option(
    "--key-order",
    type=click.Choice(["required", "schema", "any"]),
    help="Which keys keep the schema's order: by default the required ones, or all of the schema's, or none.",
)
@click.option(
    "--whitespace",
    type=click.Choice(["flexible", "fixed"]),
    help="By default the model lays JSON out. `fixed` keeps it on one line.",
)
@click.option(
    "--option",
    "-O",
    "named_options",
    metavar="NAME=VALUE",
    type=text,
    multiple=True,
    callback=_options,
    help="Set any option of the request's `mortise` field. May be repeated.",
)
@click.option("--partial", is_flag=True, help="Write a cut reply too. The exit status still says that it was cut.")
@click.option("--batch", metavar="PATH", help="Ask each line of this JSON Lines or CSV file, or each file of a folder.")
@click.option("--output", "-o", type=click.Path(path_type=Path), metavar="FILE", help="Write the batch's results here.")
@click.option("--resume", is_flag=True, help="Go on with the batch whose results are in --output.")
@click.option("--retry-failed", is_flag=True, help="Resume, and also ask again the lines whose result is an error.")
@click.option("--concurrency", "-j", type=click.IntRange(1, 512), help="Requests in flight in a batch. By default 16.")
@client_command
def ask(target: Target, prompt: str | None, **given: Any) -> None:
    """Ask a model, and write only its answer to standard output.

    Text that is piped in follows PROMPT. A FILE is JSON or YAML, and `-` is standard input.
    """
    files = [given["schema"], given["grammar"], given["tools"], given["batch"], *given["example"], *given["image"]]
    _check_usage(prompt, files, given)
    piped = None
    if given["batch"] is None and "-" not in files and (prompt == "-" or streams.input_is_piped()):
        piped = inputs.read("-").rstrip()
    prompt = None if prompt == "-" else prompt
    if given["batch"] is None and not piped and not given["image"] and not (prompt or "").strip():
        raise click.UsageError("Give a PROMPT, or pipe one in.")

    from mortise_cli.client import asking
    from mortise_cli.client.answers import Question

    connection = target.connect()
    constraint = asking.chosen_constraint(given, connection, target.retries())
    for misspelling in constraint.misspellings():
        streams.say(f"warning: {misspelling}")
    settings = {name: given[name] for name in ("model", "max_tokens", "temperature", "seed") if given[name] is not None}
    if chosen := {name: given[name] for name in _OPTION_FLAGS if given[name]} | given["named_options"]:
        settings["mortise"] = chosen
    question = Question(prompt, given["system"], constraint, settings, tuple(map(inputs.image, given["image"])))
    with constraint.blamed():
        if given["batch"] is None:
            asking.ask_once(connection, question, piped, target.retries(), partial=given["partial"])
        else:
            batch_flags = {name: given[name] for name in _BATCH_FLAGS}
            asking.ask_batch(connection, question, given["batch"], target.retries(BATCH_RETRY_SECONDS), **batch_flags)


def _check_usage(prompt: str | None, files: list[str | None], given: dict[str, Any]) -> None:
    def has(name: str) -> bool:
        return given[name] not in (None, False, ())

    kinds = [name for name in ("schema", "example", "regex", "choice", "grammar", "tools") if has(name)]
    if has("json") and not (has("schema") or has("example")):
        kinds.insert(0, "json")
    if len(kinds) > 1:
        raise click.UsageError(f"Give one constraint, not --{kinds[0]} and --{kinds[1]}.")
    needs = [("tool_choice", "tools"), *((name, "batch") for name in _BATCH_FLAGS)]
    for name, needed in [*needs, ("resume", "output"), ("retry_failed", "output")]:
        if has(name) and not has(needed):
            raise click.UsageError(f"--{name.replace('_', '-')} needs --{needed}.")
    if has("partial") and has("batch"):
        raise click.UsageError("--partial is for one answer: in a batch, a cut reply is its line's error.")
    if [prompt, *files].count("-") > 1:
        raise click.UsageError("Standard input can be read only once.")
