"""The metrics that a worker and a sidecar both have."""

from collections.abc import Mapping

from prometheus_client import Counter, Metric
from prometheus_client.core import GaugeMetricFamily

from mortise_common.telemetry import tracing
from mortise_proto.v2.worker_pb2 import FINISH_REASON_LENGTH, GenerateRequest, GenerateResponse

_TOKENS = Counter("mortise_worker_tokens", "Tokens read and written.", ["type"])
_TYPES = ("prompt", "cached", "repeated", "sampled", "forced")
_PROMPT, _CACHED, _REPEATED, _SAMPLED, _FORCED = map(_TOKENS.labels, _TYPES)


def requests_by_state(counts: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily("mortise_worker_requests", "Requests on this worker.", labels=["state"])
    for state, count in counts.items():
        family.add_metric([state], count)
    return family


class TokenCount:
    """Counts a call's tokens as they are sent, and puts the sums on its span."""

    def __init__(self, request: GenerateRequest) -> None:
        self._request = request
        self._cached = self._forced = self._written = 0
        self._reason: str | None = None

    def add(self, message: GenerateResponse) -> None:
        if message.HasField("start"):
            self._cached = message.start.cached_tokens
            prompt = len(self._request.prompt_tokens) + message.start.image_tokens
            if self._request.repeats_prompt:
                _REPEATED.inc(prompt)
            else:
                _PROMPT.inc(prompt)
                _CACHED.inc(self._cached)
        if forced := sum(message.forced):
            _FORCED.inc(forced)
        _SAMPLED.inc(len(message.tokens) - forced)
        self._written += len(message.tokens)
        self._forced += forced
        if message.HasField("finish"):
            self._reason = "length" if message.finish.reason == FINISH_REASON_LENGTH else "stop"

    def annotate(self, span: tracing.Span) -> None:
        """Puts the sums on the span. Under the gateway's names, `gen_ai.usage`, tools would count them twice."""
        span.set(
            {
                "mortise.prompt_tokens": len(self._request.prompt_tokens),
                "mortise.resumed_tokens": len(self._request.generated_tokens) or None,
                "mortise.cached_tokens": self._cached,
                "mortise.written_tokens": self._written,
                "mortise.forced_tokens": self._forced,
                "mortise.finish_reason": self._reason,
            }
        )
