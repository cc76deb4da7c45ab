"""A LangChain agent that calls a tool. Start a server with `make serve` first."""

import os

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def get_stock(product: str) -> str:
    """Get how many units of a product are in the warehouse."""
    print(f"Call: get_stock({product!r})")
    return "42 units"


model = ChatOpenAI(
    model="smol",
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "unused"),
    temperature=0,
    max_tokens=100,
)
agent = create_agent(model, tools=[get_stock])
state = agent.invoke({"messages": [("user", "How many chisels are in the warehouse?")]}, {"recursion_limit": 8})
print(f"Answer: {state['messages'][-1].content}")
