"""Spells the reasoning of a past turn in the way that an upstream takes it."""

from mortise_gateway.prompts.chat_template import WireMessage


def as_reasoning_content(turn: WireMessage) -> WireMessage:
    return {"reasoning_content": turn["reasoning_content"]}


def under_both_names(turn: WireMessage) -> WireMessage:
    """Suits vLLM, whose newer versions read only `reasoning`."""
    return dict.fromkeys(("reasoning", "reasoning_content"), turn["reasoning_content"])


def as_thinking_chunk(turn: WireMessage) -> WireMessage:
    """Suits Mistral, which takes reasoning as a part of the content."""
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": turn["reasoning_content"]}], "closed": True}
    said = [{"type": "text", "text": turn["content"]}] if turn["content"] else []
    return {"content": [thought, *said]}
