"""Takes a model through all that the worker and the gateway do before they need its weights, and reports the outcome.

It decides nothing itself, so what it says is what `mortise serve` would do.
"""

from dataclasses import dataclass, field

from mortise_cli.embedded import manifests
from mortise_common.errors import NotEnoughMemoryError, UnsupportedModelError
from mortise_gateway.prompts.model import Model
from mortise_model.files import ModelFiles
from mortise_model.servicer import describe
from mortise_model.tokens import read_tokens
from mortise_worker.engine.chunks import PAGE_TOKENS
from mortise_worker.loading import ModelPlan, plan_model
from mortise_worker.memory import format_size, with_working_memory
from mortise_worker.model.architecture import open_model
from mortise_worker.model.checkpoint import has_safetensors, stored_bytes
from mortise_worker.model.refusals import OtherEngineError, needs_vllm
from mortise_worker.settings import ModelSettings

_LABEL_WIDTH = 14


@dataclass
class Report:
    rows: list[tuple[str, str]] = field(default_factory=list)
    # What would keep the model from starting, or from holding a conversation.
    problems: list[str] = field(default_factory=list)

    def add(self, label: str, text: str) -> None:
        self.rows.append((label, text))

    def __str__(self) -> str:
        rows = [*self.rows, *(("Problem", text) for text in self.problems)]
        indent = "\n" + " " * _LABEL_WIDTH
        return "\n".join(label.ljust(_LABEL_WIDTH) + text.replace("\n", indent) for label, text in rows)


def inspect_model(settings: ModelSettings, tool_format: str | None) -> Report:
    report = Report([("Model", settings.model)])
    try:
        files = open_model(settings.model, settings.revision)
    except OtherEngineError as refusal:
        _add_other_engine(report, refusal)
        report.add("Tool format", "llama.cpp reads the chat template from the GGUF file")
        return report

    vocab_size = None
    try:
        plan = plan_model(files, settings)
    except OtherEngineError as refusal:
        _add_other_engine(report, refusal)
        if size := stored_bytes(files, settings.revision):
            report.add("Memory", f"{format_size(size)} of weights as they are stored, and vLLM's KV cache")
    except UnsupportedModelError as error:
        report.problems.append(str(error))
    else:
        vocab_size = plan.architecture.vocab_size
        _add_worker(report, plan)
        if not has_safetensors(files):
            commands = "\n".join(needs_vllm(files.source, "").commands)
            report.problems.append(f"the worker loads only safetensors, and finds none. vLLM takes more:\n{commands}")
    _add_conversation(report, files, vocab_size, tool_format)
    return report


def _add_other_engine(report: Report, refusal: OtherEngineError) -> None:
    report.add("Engine", f"{refusal.engine}: {refusal.reason}")
    report.add("Commands", "\n".join(refusal.commands))


def _add_worker(report: Report, plan: ModelPlan) -> None:
    architecture, runner, context = plan.architecture, plan.runner, plan.limits.context_length
    side = "" if architecture.config.get_text_config() is architecture.config else " for text. It will read only text"
    report.add("Type", f"{architecture.config.model_type}, with {architecture.total_weights / 1e9:.2f}B weights{side}")
    report.add("Engine", "mortise")
    report.add("Runner", runner.description + (f"\n{runner.fallback}" if runner.fallback else ""))
    report.add(
        "Memory",
        f"{format_size(with_working_memory(runner.weight_bytes))} for the weights and for work\n"
        f"{format_size(runner.token_bytes)} of KV cache a token, or {format_size(runner.token_bytes * context)} "
        "for a full context",
    )
    cut = ""
    try:
        if (capacity := plan.count_pages() * PAGE_TOKENS) < context:
            cut = f", which would be cut to the {capacity:,} that the KV cache holds"
    except NotEnoughMemoryError as error:
        report.problems.append(str(error))
    report.add("Context", f"{context:,} tokens{cut}")


def _add_conversation(report: Report, files: ModelFiles, vocab_size: int | None, tool_format: str | None) -> None:
    try:
        tokens, vocabulary = read_tokens(files, vocab_size)
    except UnsupportedModelError as error:
        report.problems.append(str(error))
        return
    description = describe(files.source, tokens, vocabulary, context_length=0)
    model = Model(description, manifests.for_model(files.source, None, tool_format).spec)
    if model.template_fault:
        report.problems.append(f"it cannot hold a conversation, as {model.template_fault}")
        return
    report.add("Tool format", model.tool_format.name)
    report.add("Example call", model.tool_format.write([("get_weather", {"city": "Paris"})]))
    style = model.thought_style
    report.add("Reasoning", f"between {style.opening} and {style.closing}" if style else "none")
