"""What the gateway knows of a model, all of it from a worker's description and the ModelDeployment."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jinja2 import TemplateSyntaxError

from mortise_common.api.sampling import SamplingDefaults
from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.errors import InvalidRequestError
from mortise_gateway.prompts.chat_template import ChatTemplate
from mortise_gateway.prompts.conventions import Tokens, find_conventions
from mortise_gateway.prompts.encoder import PromptEncoder
from mortise_gateway.prompts.jinja import RenderError, compile_template, packaged_template
from mortise_gateway.prompts.probe import Probe
from mortise_gateway.prompts.prompter import Prompter
from mortise_gateway.prompts.thoughts import Thinking
from mortise_gateway.tool_formats.format import OwnTemplate
from mortise_gateway.tool_formats.formats import chosen_format
from mortise_grammar.vocabulary import Vocabulary
from mortise_proto.v2.worker_pb2 import ModelDescription

_log = logging.getLogger(__name__)


class Model:
    """Takes a second or two to build, so build it off the event loop."""

    def __init__(self, description: ModelDescription, spec: ModelDeploymentSpec) -> None:
        self.description = description
        self.digest = description.digest
        self.context_length = description.context_length
        self.sampling = SamplingDefaults.model_validate(dict(description.sampling_defaults), extra="ignore")
        tokenizer = description.tokenizer
        self.vocabulary = Vocabulary(tokenizer.definition, list(tokenizer.end_tokens), tokenizer.vocab_size)
        source = spec.chat_template or description.chat_template
        templates = [source, spec.tool_prompt_template or "", *description.special_tokens.values()]
        self.encoder = PromptEncoder(tokenizer.definition, "\n".join(templates))
        self.longest_token = max(map(len, self.vocabulary.token_bytes))
        # Raw prompts need no template, so a bad one fails chat requests rather than the model.
        self.template_fault: str | None = None

        controls = self.vocabulary.control_tokens
        spelled = self.vocabulary.token_bytes
        ends = [text for token in self.vocabulary.end_tokens if (text := spelled[token].decode(errors="ignore"))]
        tokens = Tokens(controls, ends, self._as_tokenised)
        self._space = tokens.space
        probe = self._probe(source)
        found = find_conventions(probe, source + description.chat_template, source, tokens, chosen_format(spec))
        tool_format, learned = found.tool_format, found.learned
        self.thought_style, self.answer_frame = found.thought, found.answer_frame
        # Why the format was not learned from the chat template. None if it was, or if the user chose it.
        self.fallback_reason = found.fallback_reason
        if found.is_doubtful:
            _log.warning("%s uses the tool format %s, because %s", spec.model, tool_format.name, self.fallback_reason)
        if (own := tool_format.own_template) and not spec.chat_template and own.replaces(source, controls):
            probe, learned, self.template_fault = self._probe_own(own, probe), None, None

        if probe:
            writes_calls = learned is not None or probe.writes_calls_in(tool_format)
            tool_format = tool_format.for_template(probe.before_answer(self._as_tokenised), writes_calls=writes_calls)
            with self._noting_faults("toolPromptTemplate"):
                tool_prompt = compile_template(spec.tool_prompt_template) if spec.tool_prompt_template else None
                capabilities = probe.capabilities(tool_format, learned)
                self._prompter = Prompter(probe.template, capabilities, tool_format, self.encoder, tool_prompt)
        self.tool_format = tool_format
        self.reads_images = bool(description.reads_images and probe and probe.writes_images(controls))

        style = self.thought_style
        self.empty_thought = self.encoder.encode(style.empty) if style else []
        self._thought_tokens = self._tokens_in(style.opening + style.closing if style else "")
        self._markers = {controls[marker] for marker in tool_format.markers}
        self._closing_tokens = self._tokens_in(self.answer_frame.closing if self.answer_frame else "")
        markup = self._thought_tokens | self._markers | self._closing_tokens
        # Tokens that add nothing to a reply's text.
        self.silent_tokens = (self.encoder.special_ids - markup) | set(self.vocabulary.end_tokens)
        self.visible_markers = [text for text, token in controls.items() if token not in self.silent_tokens]

    def banned_tokens(self, *, with_tools: bool) -> set[int]:
        """Returns the markup that has no place after thinking: that of thoughts, and of messages once one is open."""
        if with_tools:
            banned = self._thought_tokens - self._markers
        else:
            banned = self._thought_tokens | (self._markers if self.tool_format.answer_frame else set())
        return banned - self._closing_tokens - set(self.vocabulary.end_tokens)

    def decode(self, tokens: Sequence[int]) -> str:
        """Returns the text of a document's tokens, less the space that some tokenizers put before its first word."""
        text = b"".join(self.vocabulary.token_bytes[token] for token in tokens).decode(errors="replace")
        return text.removeprefix(self._space)

    @property
    def thinks(self) -> bool:
        return self.thought_style is not None

    @property
    def prompter(self) -> Prompter:
        if self.template_fault:
            raise InvalidRequestError(f"This model cannot hold a conversation: {self.template_fault}", "model")
        return self._prompter

    def _probe(self, source: str) -> Probe | None:
        with self._noting_faults("the chat template"):
            if not source:
                raise RenderError("there is none; set chatTemplate, or use /v1/completions")
            return Probe(ChatTemplate(compile_template(source), dict(self.description.special_tokens)), source)
        return None

    def _probe_own(self, own: OwnTemplate, published: Probe | None) -> Probe:
        # Some tokenizers add the space after a control token by themselves.
        after_token = f"{min(own.with_tokens)}a"
        style = self.thought_style
        opens_thought = style and published and style.after(published.opening) is Thinking.OPENED
        variables = {
            "space": self._space if self._as_tokenised(after_token) == after_token else "",
            "thought_opening": style.opening if style and opens_thought else "",
        }
        return Probe(ChatTemplate(packaged_template(own.name), variables), own.sign)

    def _tokens_in(self, markup: str) -> set[int]:
        return {token for text, token in self.vocabulary.control_tokens.items() if text in markup and text.strip()}

    @contextmanager
    def _noting_faults(self, subject: str) -> Iterator[None]:
        try:
            yield
        except TemplateSyntaxError as error:
            self.template_fault = f"{subject} has a mistake on line {error.lineno}: {error.message}"
        except (RenderError, RecursionError, SyntaxError) as error:  # Python's own limits on nesting raise the last two
            self.template_fault = f"{subject} is of no use: {error}"

    def _as_tokenised(self, text: str) -> str:
        spelled = self.vocabulary.token_bytes
        tokens = (token for token in self.encoder.encode(text) if token < len(spelled))
        return b"".join(spelled[token] for token in tokens).decode(errors="replace")
