"""A tool call with the OpenAI SDK, from the question to the answer. Start a server with `make serve` first."""

import json
import os

from openai import OpenAI

client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "unused"),
)

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_current_weather",
        "description": "Get the current weather in a given location",
        "parameters": {
            "type": "object",
            "properties": {
                "location": {"type": "string", "description": "The city and state, e.g. San Francisco, CA"},
                "unit": {"type": "string", "enum": ["celsius", "fahrenheit"]},
            },
            "required": ["location"],
        },
    },
}


def get_current_weather(location, unit="fahrenheit"):
    """Stands in for a weather service."""
    return {"location": location, "temperature": 22 if unit == "celsius" else 72, "unit": unit, "sky": "sunny"}


def ask(messages, model="smol", **fields):
    reply = client.chat.completions.create(model=model, messages=messages, temperature=0, max_tokens=100, **fields)
    return reply.choices[0].message


messages = [{"role": "user", "content": "What is the weather like in Boston?"}]
message = ask(messages, tools=[WEATHER], tool_choice="auto")
messages.append(message)
for call in message.tool_calls:
    print(f"Call: {call.function.name} {call.function.arguments}")
    # The arguments always fit the schema, so they need no checking.
    result = get_current_weather(**json.loads(call.function.arguments))
    messages.append(
        {"role": "tool", "tool_call_id": call.id, "name": call.function.name, "content": json.dumps(result)}
    )

# Under `mortise serve MODEL`, any name reaches the model.
print(f"Answer: {ask(messages, model='gpt-4o').content}")

joke = ask([{"role": "user", "content": "Tell me a joke"}], tools=[WEATHER], tool_choice="auto")
print(f"Joke, with {len(joke.tool_calls or [])} calls: {joke.content}")
