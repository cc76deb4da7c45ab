"""What the gateway knows of a model, all of it from a worker's description and the ModelDeployment."""

from jinja2 import TemplateSyntaxError

from mortise_common.errors import InvalidRequestError
from mortise_common.spec import ModelDeploymentSpec
from mortise_gateway.prompts.chat_template import ChatTemplate, RenderError
from mortise_gateway.prompts.encoder import PromptEncoder
from mortise_gateway.prompts.jinja import compile_template, packaged_template
from mortise_gateway.prompts.prompter import Prompter
from mortise_gateway.tool_formats.formats import FORMATS, GENERIC, detect_format
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v1.worker_pb2 import ModelDescription

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"


class Model:
    """Takes up to a second to build, so build it off the event loop."""

    def __init__(self, description: ModelDescription, spec: ModelDeploymentSpec) -> None:
        self.description = description
        self.digest = description.digest
        self.context_length = description.context_length
        tokenizer = description.tokenizer
        self.vocabulary = Vocabulary(tokenizer.definition, list(tokenizer.end_tokens), tokenizer.vocab_size)
        self.encoder = PromptEncoder(tokenizer.definition)
        self.longest_token = max(map(len, self.vocabulary.token_bytes))

        source = spec.chat_template or description.chat_template
        detected = detect_format(source, self.vocabulary.control_tokens)
        self._space = " " if self._round_trip("a") == " a" else ""
        self.tool_format = FORMATS.get(spec.tool_format, detected).for_tokenizer(self._space)
        self.thinks = THINK_CLOSE in source
        self._native = self.tool_format.name == detected.name != GENERIC.name

        controls = self.vocabulary.control_tokens
        markup = {controls.get(text) for text in (*self.tool_format.markers, THINK_OPEN, THINK_CLOSE)}
        self.silent_tokens = (self.encoder.special_ids - markup) | set(self.vocabulary.end_tokens)

        # Raw prompts need no template, so a bad one fails chat requests rather than the model.
        self.template_fault: str | None = None
        try:
            self._prompter = self._build_prompter(source, spec)
        except TemplateSyntaxError as error:
            self.template_fault = f"a template has a mistake on line {error.lineno}: {error.message}"
        except RenderError as error:
            self.template_fault = f"the chat template is of no use: {error}"

    @property
    def prompter(self) -> Prompter:
        if self.template_fault:
            raise InvalidRequestError(f"This model cannot hold a conversation: {self.template_fault}", "model")
        return self._prompter

    def _build_prompter(self, source: str, spec: ModelDeploymentSpec) -> Prompter:
        own, controls = self.tool_format.own_template, self.vocabulary.control_tokens.keys()
        variables: dict[str, object] = dict(self.description.special_tokens)
        native = self._native
        if own and not spec.chat_template and own.with_tokens <= controls and not own.without_tokens & controls:
            template, native = packaged_template(own.name), True
            marker = min(own.with_tokens)
            # Some tokenizers add the space after a control token by themselves.
            variables["space"] = self._space if self._round_trip(f"{marker}a") == f"{marker}a" else ""
        elif source:
            template = compile_template(source)
        else:
            raise RenderError("there is none; set chatTemplate, or use /v1/completions")
        tool_prompt = compile_template(spec.tool_prompt_template) if spec.tool_prompt_template else None
        return Prompter(ChatTemplate(template, variables), self.tool_format, self.encoder, tool_prompt, native=native)

    def _round_trip(self, text: str) -> str:
        return b"".join(self.vocabulary.token_bytes[token] for token in self.encoder.encode(text)).decode()
