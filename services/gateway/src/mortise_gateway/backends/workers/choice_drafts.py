"""Has a model answer a choice freely, and reads which option that draft gives.

A model seldom opens with the bare option. It writes "Yes." or "The label is: spam", and a mask that refuses those first
tokens is left to pick among others that the model gave almost no probability. So the model answers freely first.
"""

import re
from collections.abc import Sequence

from mortise_gateway.backends.workers.choice_calls import ChoiceCalls
from mortise_gateway.backends.workers.plan import Plan
from mortise_gateway.backends.workers.transcript import Resumption, Transcript
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.events import Batch
from mortise_proto.v2.worker_pb2 import FINISH_REASON_STOP

_DRAFT_TOKENS = 32
_LISTED_CHARACTERS = 2000
_MARKS = "\"'`*«»“”‘’"  # noqa: RUF001
_NEGATION = re.compile(r"\b(?:not|no|never|neither|nor|cannot|without)\b|n['’]t\b")  # noqa: RUF001
_CONDITION = re.compile(r"\b(?:if|whether|unless|when)\b")
_COPULA = re.compile(r"\b(?:is|are|was|were) \Z")
_CLAUSE_END = re.compile(rf"[{_MARKS}]*(?:[.,!]\s|[.!]?\s*\Z|\n)")


def options_to_draft(plan: Plan) -> list[str]:
    """Returns the options of a choice, if the model is to answer freely first. A client's biases rule that out."""
    request = plan.request
    is_steered = plan.steering.biases or request.bad_words or request.tooling.callable
    if not (request.answer and request.options.draft_choice and request.begins_a_turn) or is_steered:
        return []
    options = request.answer.options
    return options if len(options) > 1 else []


async def draft_choice(calls: ChoiceCalls, options: list[str]) -> tuple[Batch, Resumption]:
    """Has the model answer freely. The reply is then the option that it gave, or else it is asked for one."""
    plan, spell = calls.plan, Transcript(calls.model).spell
    responses = await calls.whole_reply(calls.request(_DRAFT_TOKENS))
    started = [event for response in responses for event in calls.account_for(response)]
    tokens = [token for response in responses for token in response.tokens]
    calls.tally.completion_tokens += len(tokens)
    draft, whole = spell(tokens), responses[-1].finish.reason == FINISH_REASON_STOP
    option = await in_thread_if(plan.request.large, lambda: option_in(draft, options, whole=whole))
    # Logprobs are to show the odds between the options, which one that we write would hide.
    if option is not None and plan.request.top_logprobs is None:
        spliced = calls.model.vocabulary.encode(plan.expectation.before_answer + option)
        if len(spliced) < calls.budget and spell(spliced).endswith(option):
            return started, Resumption(spliced=spliced)
    if draft.strip() and draft not in options:
        written = calls.thought_tokens + _DRAFT_TOKENS
        if asking := await calls.planner.with_follow_up(plan, draft.strip(), _request_for(options), written):
            calls.switch_to(asking)
    return started, Resumption()


def option_in(draft: str, options: Sequence[str], *, whole: bool) -> str | None:
    """Returns the option that a draft plainly gives, or None if there is any doubt.

    It must be the only option that is named, and stand apart: as the first clause, or, in a draft that is `whole` and
    negates nothing, in quotes, after a colon, or as the last words after "is".
    """
    if draft in options:
        return draft if whole else None
    text = draft.lower()
    found = [(option, *span) for option in options for span in _mentions(option.strip().lower(), text)]
    # "not spam" has "spam" in it.
    found = [one for one in found if not any(_is_inside(one[1:], other[1:]) for other in found)]
    if len({option for option, *_ in found}) != 1:
        return None
    option, start, end = found[0]
    before, after = text[:start], text[end:]
    ends_clause = _CLAUSE_END.match(after) and (whole or after.strip())
    if ends_clause and not before.strip().strip(_MARKS):
        return option
    is_quoted = before.endswith(tuple(_MARKS)) and after.lstrip(".,").startswith(tuple(_MARKS))
    is_announced = ends_clause and before.rstrip().rstrip(_MARKS).endswith(":")
    is_stated = _COPULA.search(before) and after.strip() in ("", ".", "!") and not _CONDITION.search(before)
    stands_apart = is_quoted or is_announced or is_stated
    return option if whole and stands_apart and not _NEGATION.search(before + " " + after) else None


def _request_for(options: Sequence[str]) -> str:
    """Words the turn that asks a model to reduce its draft to an option."""
    if sum(map(len, options)) > _LISTED_CHARACTERS:
        return "Give only your answer, and nothing else."
    return f"Answer with exactly one of these, and nothing else: {', '.join(options)}"


def _mentions(option: str, text: str) -> list[tuple[int, int]]:
    if not option or option not in text:
        return []
    # 5 is not named by -5, 0.5 or 5.5.
    return [found.span() for found in re.finditer(rf"(?<![\w-])(?<!\d[.,]){re.escape(option)}(?![\w-]|[.,]\d)", text)]


def _is_inside(span: Sequence[int], other: Sequence[int]) -> bool:
    return span != other and other[0] <= span[0] and span[1] <= other[1]
