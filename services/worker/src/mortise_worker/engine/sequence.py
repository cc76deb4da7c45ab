"""One request inside the engine: its reply so far, its draft and its pages in the KV cache."""

import contextvars
import logging
from collections.abc import Callable
from itertools import chain

from mortise_common.errors import MortiseError
from mortise_grammar.matchers import Matcher
from mortise_grammar.vocabulary import TokenSet
from mortise_model.reply import Reply, Token
from mortise_worker.engine.chunks import common_length
from mortise_worker.engine.habits import Habits
from mortise_worker.engine.request import Request, Update
from mortise_worker.engine.speculation import Draft, Drafter

logger = logging.getLogger(__name__)

# How much the latest token counts in `forcing_rate`.
_LATEST_SHARE = 0.1


class Sequence:
    """A reply that is being generated. Any thread may create it, but once it is submitted it is the step loop's."""

    def __init__(
        self,
        request: Request,
        token_set: TokenSet,
        matcher: Matcher | None,
        deliver: Callable[[Update], None],
        habits: Habits | None = None,
    ) -> None:
        self.request = request
        self.matcher = matcher
        self._reply = Reply(
            matcher,
            token_set.ends,
            request.max_tokens,
            prompt=request.prompt,
            resumed=request.generated,
            top_logprobs=request.top_logprobs,
            watched=request.watch,
        )
        self.tokens = self._reply.tokens
        self.error: Exception | None = None
        self.cancelled = False
        # What the model may choose next, as of the last `update_mask`.
        self.allowed = token_set.defined

        self.pages: list[int] = []
        self.prefix_keys: list[bytes] = []
        # Leading tokens whose keys and values are in the pages, or are written by the step that is under way.
        self.computed = 0
        # Prompt tokens found in the cache at the first admission.
        self.cached_tokens: int | None = None
        # What the step that is under way runs after the tokens.
        self.draft: Draft = []
        # How often, of late, the model's choice has been followed at once by forced tokens.
        self.forcing_rate = 0.0

        # The context of its call, so that what the step loop logs about it has the call's ids.
        self._context = contextvars.copy_context()
        self._deliver = deliver
        self._has_ended = False
        self._drafter = Drafter(self.tokens, matcher, habits or Habits(), request.watch)
        self._reply.add_forced()
        self.update_mask()

    @property
    def done(self) -> bool:
        return self.cancelled or self._reply.finish is not None or self.error is not None

    def speculate(self, most: int, spare: int) -> Draft:
        """Drafts up to `most` tokens that are nearly sure, or up to the step's `spare` ones with other guesses."""
        if (most := min(most, self._reply.budget - 1)) <= 0:
            return []
        try:
            if self.matcher and self.matcher.tier == "cfg":
                self.update_mask()  # a device's sampler leaves it for later, and would then work it out again
            return self._drafter.draft(most, spare)
        except Exception as error:
            self.fail(error)
            return []

    def upcoming(self, stand_in: int) -> list[int]:
        """Returns the tokens that `accept` will add first, or none if they are the reply's last.

        They are a forced run that has been waiting, or else the model's choice, for which the caller has a stand-in.
        """
        run = self._reply.forced or [stand_in]
        return run if len(run) < self._reply.budget else []

    def rightly_drafted(self) -> int:
        """Returns how many drafted tokens the step has confirmed. The last token is always run, for its logits."""
        return common_length(self.tokens[self.computed : -1], list(chain.from_iterable(self.draft)))

    def accept(self, token: Token) -> None:
        """Adds the model's choice and all that the grammar then forces. The next mask can be worked out later."""
        length = len(self.tokens) + (len(self._reply.forced) or 1)
        if self._reply.forced:
            # Forced tokens waited for this row of logits only to show whether the model would have gone on otherwise.
            self._reply.weigh(token.refusal)
        else:
            self._drafter.note(token.id)
            self._reply.add(token)
        self._reply.add_forced()
        self.forcing_rate += _LATEST_SHARE * ((len(self.tokens) > length) - self.forcing_rate)

    def update_mask(self) -> None:
        if not self._reply.finish and (mask := self._reply.mask()) is not None:
            self.allowed = mask

    def fail(self, error: Exception) -> None:
        if not isinstance(error, MortiseError):
            self.log_failure(error)
        self.error = error

    def log_failure(self, error: Exception) -> None:
        self._context.run(logger.error, "Request %r failed.", self.request.request_id, exc_info=error)

    def flush(self) -> None:
        """Delivers the tokens that have become final, and the end if it has come."""
        reply, done = self._reply, self.done
        tokens = reply.take_settled(stopped=done)
        # A step that was queued before the end came still has this sequence.
        if tokens or (done and not self._has_ended):
            self._has_ended = done
            self._deliver(Update(tokens, self.cached_tokens or 0, reply.finish, reply.closed_early, self.error))
