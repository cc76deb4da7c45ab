"""The one checked request. Every dialect decodes into it, and nothing behind the dialects sees a wire form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

from mortise_common.api.options import Options
from mortise_common.api.sampling import SamplingDefaults
from mortise_grammar.constraint import Either, Grammar, Json, Node, Regex, Spacing, Text, walk

Role = Literal["system", "user", "assistant", "tool"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

KINDS = ("json", "json_schema", "regex", "choice", "grammar", "tools")
# A custom tool is shown to the model as a function with this one string argument.
CUSTOM_INPUT = "input"
_FILTERS = ("top_k", "top_p", "min_p")


@dataclass(frozen=True)
class Answer:
    """What the content, or a call's arguments, must be, and the request field that says so."""

    node: Node
    origin: str
    # It is a structural tag: a tree of texts and schemas, whose origins begin with this one.
    tagged: bool = False

    @property
    def options(self) -> list[str]:
        """Returns the strings of a choice, and none for any other kind of answer."""
        is_choice = isinstance(self.node, Either | Text) and not self.tagged
        return [node.text for node in walk(self.node) if isinstance(node, Text)] if is_choice else []

    def covers(self, origin: str) -> bool:
        return origin.startswith(self.origin) if self.tagged else origin == self.origin


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Json
    custom: bool = False
    input_grammar: Regex | Grammar | None = None

    @property
    def arguments(self) -> Answer:
        node = self.input_grammar or self.parameters
        return Answer(node, node.origin)


@dataclass(frozen=True)
class Tooling:
    """A request's tools. All of `shown` go into the prompt, so narrowing `callable` keeps the cached prefix."""

    shown: tuple[Tool, ...] = ()
    callable: tuple[Tool, ...] = ()
    required: bool = False
    parallel: bool = True


@dataclass(frozen=True)
class LeftOut:
    """A tool whose parameters no arguments can meet."""

    name: str
    cause: str
    by_compiler: bool

    @property
    def field(self) -> str:
        """Returns the tool's name in `mortise.ignored`."""
        return f"tools.{self.name}"


@dataclass(frozen=True)
class PastCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Attachment:
    """A part of a message that is not text. Only an image can be shown to a model."""

    kind: Literal["image", "file", "audio", "video"]
    # A data URL or a web address. It is empty for a file that is stored elsewhere.
    url: str = field(default="", repr=False)
    # OpenAI's word for the resolution at which to read an image.
    detail: str | None = None
    origin: str = ""


Part: TypeAlias = str | Attachment


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[Part, ...]
    calls: tuple[PastCall, ...] = ()
    call_id: str = ""
    reasoning: str = ""
    # The name of the speaker.
    name: str = ""

    @property
    def text(self) -> str:
        """Returns the text parts as one string. Any whitespace between them is part of a part."""
        return "".join([part for part in self.parts if isinstance(part, str)])

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if isinstance(part, Attachment)]


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    origin: str = "messages"

    @property
    def texts(self) -> list[str]:
        return [message.text for message in self.messages]

    @property
    def attachments(self) -> list[Attachment]:
        return [part for message in self.messages for part in message.attachments]


@dataclass(frozen=True)
class RawPrompt:
    """Text or token ids that reach the model as they are, control tokens included."""

    content: str | tuple[int, ...]
    origin: str = "prompt"
    # A text gets the tokens that the tokenizer starts a document with.
    add_special_tokens: bool = True

    @property
    def texts(self) -> list[str]:
        return [self.content] if isinstance(self.content, str) else []

    @property
    def attachments(self) -> list[Attachment]:
        return []


Prompt: TypeAlias = Conversation | RawPrompt


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn. Zero switches a filter or a penalty off, and None leaves it to the model's default."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None

    def filled_from(self, settings: Mapping[str, Any]) -> Self:
        """Takes what is still unset from settings as people write them, in which 1 switches `top_p` off."""
        new = {name: value for name, value in settings.items() if value is not None and getattr(self, name) is None}
        # Every backend knows greedy as a temperature, and only a temperature can be raised for another attempt.
        if new.get("top_p") == 0 or new.get("top_k") == 1:
            new = {name: value for name, value in new.items() if name not in _FILTERS} | {"temperature": 0.0}
        off: dict[str, Any] = {name: 0.0 for name in ("top_p", "repetition_penalty") if new.get(name) == 1}
        return replace(self, **new | off) if new else self


@dataclass(frozen=True)
class Request:
    """What was asked for, as plain data. Who asked is in the `CallContext`."""

    model: str | None
    prompts: tuple[Prompt, ...]
    tooling: Tooling = Tooling()
    answer: Answer | None = None
    sampling: Sampling = field(default_factory=Sampling)
    choices_per_prompt: int = 1
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    # These have vLLM's names and meanings.
    min_tokens: int = 0
    ignore_eos: bool = False
    stop_token_ids: tuple[int, ...] = ()
    include_stop_str_in_output: bool = False
    bad_words: tuple[str, ...] = ()
    allowed_token_ids: tuple[int, ...] = ()
    truncate_prompt_tokens: int | None = None
    continue_final_message: bool = False
    # The reply begins with the prompt's tokens, and their logprobs if there are to be any.
    echo: bool = False
    top_logprobs: int | None = None
    effort: Effort | None = None
    # The most tokens for thinking, in place of what the effort allows.
    thinking_tokens: int | None = None
    # The client's own variables for the chat template.
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    stream: bool = False
    # Those that the client gave are in `model_fields_set`. A backend fills in the others with `with_defaults`.
    options: Options = field(default_factory=Options)
    # What a whitespace pattern calls for, which overrides the `whitespace` option.
    spacing: Spacing | None = None
    left_out: tuple[LeftOut, ...] = ()
    # What was asked for and will have no effect, as `mortise.ignored` names it.
    ignored: tuple[str, ...] = ()
    # The body was so large that work which grows with it is kept off the event loop.
    large: bool = False

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.choices_per_prompt

    @property
    def begins_a_turn(self) -> bool:
        """Whether the reply is a new message, and does not go on with a raw prompt or with the last message."""
        return isinstance(self.prompts[0], Conversation) and not self.continue_final_message

    def with_sampling(self, *defaults: SamplingDefaults | None) -> Self:
        """Returns the request with each sampling setting that is unset taken from the first defaults that have it."""
        sampling = self.sampling
        for each in filter(None, defaults):
            sampling = sampling.filled_from(vars(each))
        return self if sampling is self.sampling else replace(self, sampling=sampling)

    def with_defaults(self, defaults: Options) -> Self:
        """Returns the request with a model's defaults for the options that the client did not give."""
        given = self.options.model_fields_set
        if not (inherited := {name: getattr(defaults, name) for name in defaults.model_fields_set - given}):
            return self
        return replace(self, options=Options.model_construct(given, **dict(self.options) | inherited))
