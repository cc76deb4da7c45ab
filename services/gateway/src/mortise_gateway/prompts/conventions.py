"""Settles how a model converses: its tool format, and the markup of its thinking and of its answers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from mortise_gateway.prompts.learning.arguments import UnknownLayoutError
from mortise_gateway.prompts.learning.calls import learn_format
from mortise_gateway.prompts.learning.messages import learn_frame, learn_thought
from mortise_gateway.prompts.learning.samples import CallStyle, Samples
from mortise_gateway.prompts.probe import Probe, detect_format
from mortise_gateway.prompts.thoughts import ThoughtStyle
from mortise_gateway.tool_formats.format import Frame, ToolFormat
from mortise_gateway.tool_formats.formats import FORMATS, GENERIC

_NO_CALLS = "the chat template renders no calls"


class Tokens(NamedTuple):
    """What has to be known of a model's tokenizer. The tokens are given by their text."""

    controls: Collection[str]
    ends: Collection[str]
    # Encodes a text and decodes it again.
    as_tokenised: Callable[[str], str]

    @property
    def space(self) -> str:
        """Returns the space that a SentencePiece tokenizer puts before a text."""
        return " " if self.as_tokenised("a") == " a" else ""


@dataclass(frozen=True)
class Conventions:
    tool_format: ToolFormat
    # How the template takes past calls, if the format was learned from it.
    learned: CallStyle | None = None
    # Why no format was learned, unless one was chosen.
    fallback_reason: str | None = None
    thought: ThoughtStyle | None = None
    answer_frame: Frame | None = None

    @property
    def is_doubtful(self) -> bool:
        """Tells whether the template has a format of its own, to which the model is not held."""
        return self.fallback_reason not in (None, _NO_CALLS)


def find_conventions(
    probe: Probe | None, sources: str, source: str, tokens: Tokens, chosen: ToolFormat | None
) -> Conventions:
    """Learns what it can from the template, whose text is `source`. A format that the user has `chosen` comes first.

    `sources` also has the text of a published template that this one replaces.
    """
    space = tokens.space
    named = [each.for_tokenizer(space, tokens.controls, tokens.ends) for each in FORMATS.values()]
    thought = frame = learned = None
    reason = _NO_CALLS
    if probe:
        samples = Samples(probe.template, tokens.as_tokenised, tokens.ends)
        thought = ThoughtStyle.find(sources, probe.with_effort("none"), learn_thought(samples))
        samples = replace(samples, thought=thought)
        frame = learn_frame(samples)
        if thought:
            # The header of an answer leaves no room for a thought.
            thought = replace(thought, has_switch=bool(frame) or probe.with_effort("none") != probe.with_effort("high"))
        try:
            learned = learn_format(samples, frame, named, tokens.controls)
        except UnknownLayoutError as error:
            reason = f"the chat template's calls cannot be used: {error}"

    detected = detect_format(named, probe, source, tokens.controls) or GENERIC
    if space and (own := detected.own_template) and own.replaces(source, tokens.controls):
        # Its published template has spaces that some of its tokenizers add a second time.
        chosen, learned = chosen or detected, None
    if learned and (chosen is None or chosen.name == learned.tool_format.name):
        return Conventions(learned.tool_format, learned.style, None, thought, learned.tool_format.answer_frame or frame)
    fitted = (chosen or detected).for_tokenizer(space, tokens.controls, tokens.ends)
    return Conventions(fitted, None, None if chosen else reason, thought, fitted.answer_frame or frame)
