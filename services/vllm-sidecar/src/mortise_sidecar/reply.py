"""One reply as our own matcher follows it. Nothing that vLLM samples is passed on unless it is taken here."""

import math

from mortise_common.errors import InvalidRequestError
from mortise_grammar.matchers import GrammarError, create_matcher
from mortise_grammar.refusals import Refusal
from mortise_grammar.vocabulary import Vocabulary
from mortise_model.reply import Logprobs, Reply, allows
from mortise_model.servicer import encode_response
from mortise_proto.v2 import worker_pb2 as wire


class VllmReply(Reply):
    """A reply whose tokens come from vLLM. Create it on a thread, as compiling its grammar takes time."""

    def __init__(
        self, request: wire.GenerateRequest, vocabulary: Vocabulary, max_tokens: int, image_tokens: int
    ) -> None:
        matcher = None
        if request.HasField("grammar"):
            budget = max_tokens if request.grammar.close_on_budget else None
            try:
                matcher = create_matcher(vocabulary, request.grammar.text, close_within=budget)
            except GrammarError as error:
                raise InvalidRequestError(f"the grammar cannot be used: {error}") from None
        super().__init__(
            matcher,
            vocabulary.end_tokens,
            max_tokens,
            resumed=list(request.generated_tokens),
            top_logprobs=request.top_logprobs if request.HasField("top_logprobs") else None,
            watched=request.grammar.watch,
        )
        self._started = False
        self._image_tokens = image_tokens

    def allows(self, token: int) -> bool:
        return (mask := self.mask()) is None or allows(mask, token)

    def forces_another(self, token: int) -> bool:
        """Whether the grammar decides what comes next, and has a token other than this one for it."""
        return bool(self.forced) and token != self.forced[0]

    def refusal_among(self, unmasked: Logprobs | None) -> Refusal | None:
        """Returns what the mask takes from the model's likeliest next tokens, if that includes the first of them."""
        top = sorted(zip(unmasked.top_logprobs, unmasked.top_tokens, strict=True), reverse=True) if unmasked else []
        if not top or self.allows(likeliest := top[0][1]):
            return None
        taken = sum(math.exp(logprob) for logprob, token in top if not self.allows(token))
        return Refusal(likeliest, min(taken, 1))

    def take_message(self) -> wire.GenerateResponse | None:
        """Returns the tokens that have become final and the finish, or None if there is neither."""
        if not (tokens := self.take_settled()) and not self.finish:
            return None
        tier = wire.TIER_CFG if self.matcher else wire.TIER_UNSPECIFIED
        start = None if self._started else wire.Start(tier=tier, watched=self.watched, image_tokens=self._image_tokens)
        self._started = True
        return encode_response(start, tokens, self.finish, self.closed_early)
