"""Real client libraries, each through a tool loop and a structured reply, streamed and not.

This model does not call tools unless it must, so the first turn requires a call and the second offers none.
"""

import json
from typing import Literal

import agents
import instructor
import openai
import pydantic_ai
import pytest
from huggingface_hub import InferenceClient
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

QUESTION = "What is the weather in Oslo?"
ASKED = {"role": "user", "content": QUESTION}
City = Literal["Oslo", "Lima"]

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["buffered", "streamed"])


class Place(BaseModel):
    """Get the weather in a city."""

    city: City


class Forecast(BaseModel):
    city: City
    degrees: int = Field(ge=-50, le=50)
    sky: Literal["sun", "rain"]


@pytest.fixture
def get_weather():
    def get_weather(city: City) -> str:
        """Get the weather in a city."""
        get_weather.cities.append(city)
        return "4 degrees and rain"

    get_weather.cities = []
    yield get_weather
    assert get_weather.cities, "the tool was never run"
    assert set(get_weather.cities) <= {"Oslo", "Lima"}


def test_openai_chat(server, get_weather, stream):
    def ask(messages, **fields):
        completions = server.openai.chat.completions
        fields |= {"model": "m", "messages": messages, "temperature": 0, "tools": tools, "parallel_tool_calls": False}
        if not stream:
            return completions.parse(**fields).choices[0].message
        with completions.stream(**fields) as events:
            return events.get_final_completion().choices[0].message

    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    message = ask([ASKED], tool_choice="required")
    [call] = message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": get_weather(call.function.parsed_arguments.city)}
    assert isinstance(ask([ASKED, message, result], tool_choice="none", response_format=Forecast).parsed, Forecast)


def test_openai_responses(server, get_weather, stream):
    def ask(items, **fields):
        fields |= {"model": "m", "input": items, "temperature": 0, "tools": tools, "parallel_tool_calls": False}
        if not stream:
            return server.openai.responses.parse(**fields)
        with server.openai.responses.stream(**fields) as events:
            return events.get_final_response()

    tools = [openai.pydantic_function_tool(Place, name="get_weather")]
    [call] = ask([ASKED], tool_choice="required").output
    result = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": get_weather(call.parsed_arguments.city),
    }
    assert isinstance(ask([ASKED, call, result], tool_choice="none", text_format=Forecast).output_parsed, Forecast)


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchain(server, get_weather, stream, responses):
    model = ChatOpenAI(model="m", base_url=server.base_url, api_key="k", temperature=0, use_responses_api=responses)
    weather, messages = tool(get_weather), [HumanMessage(QUESTION)]
    caller = model.bind_tools([weather], tool_choice="required", parallel_tool_calls=False)
    first, *rest = caller.stream(messages) if stream else [caller.invoke(messages)]
    message = sum(rest, first)
    [call] = message.tool_calls
    messages += [message, weather.invoke(call)]

    for method in ("json_schema", "function_calling"):
        answerer = model.with_structured_output(Forecast, method=method)
        *_, forecast = answerer.stream(messages) if stream else [answerer.invoke(messages)]
        assert isinstance(forecast, Forecast)


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel], ids=["chat", "responses"])
async def test_pydantic_ai(server, get_weather, stream, kind):
    def settings(context):
        choice = "none" if get_weather.cities else ["get_weather"]
        return {"temperature": 0, "parallel_tool_calls": False, "tool_choice": choice}

    async with openai.AsyncOpenAI(base_url=server.base_url, api_key="k") as client:
        model = kind("m", provider=OpenAIProvider(openai_client=client))
        agent = pydantic_ai.Agent(model, tools=[get_weather], output_type=Forecast, model_settings=settings)
        if stream:
            async with agent.run_stream(QUESTION) as run:
                output = await run.get_output()
        else:
            output = (await agent.run(QUESTION)).output
    assert isinstance(output, Forecast)


@pytest.mark.parametrize(
    "kind", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel], ids=["chat", "responses"]
)
async def test_openai_agents(server, get_weather, stream, kind):
    async with openai.AsyncOpenAI(base_url=server.base_url, api_key="k") as client:
        agent = agents.Agent(
            name="forecaster",
            model=kind("m", client),
            tools=[agents.function_tool(get_weather, is_enabled=lambda *_: not get_weather.cities)],
            output_type=Forecast,
            model_settings=agents.ModelSettings(temperature=0, tool_choice="required", parallel_tool_calls=False),
        )
        config = agents.RunConfig(tracing_disabled=True)
        if stream:
            result = agents.Runner.run_streamed(agent, QUESTION, run_config=config)
            assert [event async for event in result.stream_events()]
        else:
            result = await agents.Runner.run(agent, QUESTION, run_config=config)
    assert isinstance(result.final_output, Forecast)


@pytest.mark.parametrize("mode", [instructor.Mode.TOOLS, instructor.Mode.JSON_SCHEMA], ids=["tools", "schema"])
def test_instructor(server, get_weather, stream, mode):
    def ask(messages, kind):
        fields = {"model": "m", "messages": messages, "response_model": kind, "temperature": 0, "max_retries": 1}
        *_, last = client.create_partial(**fields) if stream else [client.create(**fields)]
        return last

    client = instructor.from_openai(server.openai, mode=mode)
    place = ask([ASKED], Place)
    call = {"id": "call_1", "type": "function", "function": {"name": "Place", "arguments": place.model_dump_json()}}
    called = {"role": "assistant", "content": "", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "call_1", "content": get_weather(place.city)}
    assert ask([ASKED, called, result], Forecast).sky in ("sun", "rain")


def test_huggingface_hub(server, get_weather, stream):
    def ask(messages, **fields):
        reply = client.chat_completion(messages, temperature=0, stream=stream, **fields)
        return [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]

    client = InferenceClient(server.url)
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": Place.model_json_schema()}}]
    [called] = [part for part in ask([ASKED], tools=tools, tool_choice=tools[0]) if part.tool_calls]
    [call] = called.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": get_weather(**json.loads(call.function.arguments))}
    form = {"type": "json_schema", "json_schema": {"name": "forecast", "schema": Forecast.model_json_schema()}}
    parts = ask([ASKED, {**called, "role": "assistant"}, result], response_format=form)
    Forecast.model_validate_json("".join(part.content or "" for part in parts))

    grammar = {"type": "json", "value": Forecast.model_json_schema()}
    Forecast.model_validate_json("".join(client.text_generation(QUESTION, grammar=grammar, stream=stream)))
