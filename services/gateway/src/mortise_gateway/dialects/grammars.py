"""The request and the reply of `POST /v1/grammars`."""

from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from mortise_common.errors import InvalidRequestError
from mortise_gateway.core import limits
from mortise_gateway.core.request import Conversation, Request
from mortise_gateway.dialects.constraints import ConstraintFields
from mortise_gateway.dialects.tools import ToolFields
from mortise_gateway.generation.preflight import Preflight
from mortise_grammar.validation.repairs.places import Kind


class PreflightRequest(ConstraintFields, ToolFields):
    samples: list[Annotated[str, Field(max_length=limits.SAMPLE_LENGTH)]] = Field(default=[], max_length=limits.SAMPLES)
    """Whole replies. Calls are written in the model's tool format."""

    def request(self) -> Request:
        tooling, answer = self.tooling(), self.answer()
        if not answer and not tooling.callable:
            raise InvalidRequestError("There is nothing to compile: send tools, response_format or another constraint.")
        prompts = (Conversation(()),)
        return Request(self.model, prompts, tooling, answer, options=self.options(), spacing=self.spacing(), large=True)


class Remark(TypedDict):
    """A note on a keyword of the schema at `path`. It has `tool` if the schema is a tool's."""

    kind: Kind
    path: str
    keyword: str
    message: str
    tool: NotRequired[str]


class FullPreflight(Preflight):
    """The preflight's reply. `repairs` lists what was changed in the schemas, and `warnings` what was not."""

    repairs: list[Remark]
    warnings: list[Remark]
    ignored: list[str]
