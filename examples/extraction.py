"""Text in, a pydantic model out. Start a server with `make serve` first."""

import datetime
import os
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel, Field

client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "unused"),
)


class Order(BaseModel):
    product: str
    quantity: int = Field(ge=1, le=1000)
    delivery: datetime.date
    shipping: Literal["standard", "express"]


reply = client.chat.completions.parse(
    model="smol",
    messages=[{"role": "user", "content": "Extract the order: send 12 chisels by express, to arrive on 2027-05-03."}],
    response_format=Order,
    temperature=0,
)
print(repr(reply.choices[0].message.parsed))
