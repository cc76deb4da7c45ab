"""Collects events into a reply."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from mortise_gateway.core.events import (
    Call,
    Content,
    Event,
    Finished,
    FinishReason,
    Means,
    MoreArguments,
    Overruled,
    Reasoning,
    Spans,
    Started,
    Tally,
    Tier,
    Token,
    joined_spans,
)

# Where the choices were held in different tiers, the reply names the first of these.
_REPORTED_FIRST: tuple[Tier, ...] = ("cfg", "fsm", "upstream", "validated")


class Report(TypedDict):
    """How the constraint was held. `tier`, `means` and `cache` are null when there was none."""

    tier: Tier | None
    means: Means | None
    cache: Literal["hit", "miss"] | None
    forced_tokens: int
    closed_early: bool
    regenerations: int
    ignored: list[str]
    overruled: list[Overruled] | None
    tools_declined: bool


class Usage(NamedTuple):
    prompt: int
    cached: int
    completion: int
    reasoning: int


@dataclass
class Choice:
    content: str = ""
    forced: Spans | None = None
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    echo: tuple[Token, ...] = ()
    reason: FinishReason = "stop"
    stop: str | None = None
    tally: Tally = field(default_factory=Tally)

    def events(self) -> list[Event]:
        """Returns the fewest events that add up to this choice, as a reply's first."""
        events: list[Event] = [Reasoning(0, self.reasoning)] if self.reasoning else []
        events += [Content(0, self.content, tuple(self.tokens))] if self.content else []
        return [*events, *self.calls, Finished(0, self.reason, self.tally, self.stop)]


class Reply:
    def __init__(self, model: str, prompts: int, choices_per_prompt: int) -> None:
        self.model = model
        self.fingerprint: str | None = None
        self.choices = [Choice() for _ in range(prompts * choices_per_prompt)]
        self._choices_per_prompt = choices_per_prompt

    def add(self, event: Event) -> None:
        choice = self.choices[event.choice]
        match event:
            case Started():
                choice.echo = event.echo
                self.fingerprint = self.fingerprint or event.fingerprint or None
            case Reasoning():
                choice.reasoning += event.text
            case Content():
                if event.forced is not None:
                    choice.forced = joined_spans(choice.forced, len(choice.content), event.forced)
                choice.content += event.text
                choice.tokens += event.tokens
            case Call():
                choice.calls.append(event)
                choice.tokens += event.tokens
            case MoreArguments():
                call = choice.calls[-1]
                forced = joined_spans(call.forced, len(call.arguments), event.forced)
                arguments = call.arguments + event.text
                choice.calls[-1] = replace(call, arguments=arguments, whole=event.whole, forced=forced)
                choice.tokens += event.tokens
            case Finished():
                choice.reason, choice.stop, choice.tally = event.reason, event.stop, event.tally

    @property
    def usage(self) -> Usage:
        """Sums the choices' tokens. A shared prompt counts once, and is cached as far as it was for all its choices."""
        tallies = [choice.tally for choice in self.choices]
        step = self._choices_per_prompt
        by_prompt = [tallies[start : start + step] for start in range(0, len(tallies), step)]
        return Usage(
            prompt=sum(group[0].prompt_tokens for group in by_prompt) + sum(tally.resent_tokens for tally in tallies),
            cached=sum(min(tally.cached_tokens for tally in group) for group in by_prompt),
            completion=sum(tally.completion_tokens for tally in tallies),
            reasoning=sum(tally.reasoning_tokens for tally in tallies),
        )

    @property
    def report(self) -> Report:
        """Sums up how the constraint was held in the choices that have finished."""
        tallies = [choice.tally for choice in self.choices]
        tiers = {tally.tier for tally in tallies if tally.tier}
        hits = [tally.cache_hit for tally in tallies if tally.cache_hit is not None]
        overruled = [tally.overruled for tally in tallies if tally.overruled is not None]
        return Report(
            tier=next((tier for tier in _REPORTED_FIRST if tier in tiers), None),
            means=next((tally.means for tally in tallies if tally.means), None),
            cache=("hit" if all(hits) else "miss") if hits else None,
            forced_tokens=sum(tally.forced_tokens for tally in tallies),
            closed_early=any(tally.closed_early for tally in tallies),
            regenerations=sum(tally.regenerations for tally in tallies),
            ignored=list(dict.fromkeys(name for tally in tallies for name in tally.ignored)),
            overruled=[value for values in overruled for value in values] if overruled else None,
            tools_declined=any(tally.tools_declined for tally in tallies),
        )
