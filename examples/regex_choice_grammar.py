"""Replies that are not JSON: a regex, a choice and a grammar. Start a server with `make serve` first."""

import os

from openai import OpenAI

client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "unused"),
)

# The empty alternative is for the numbers below ten.
OCTET = r"(25[0-5]|(2[0-4]|1[0-9]|[1-9]|)[0-9])"
IPV4 = rf"({OCTET}\.){{3}}{OCTET}"
LANGUAGES = ["Java", "JavaScript", "C++", "C#"]
QUERY = """
start: "SELECT " column (", " column)? " FROM " table (" WHERE " column COMPARISON NUMBER)? ";"
column: "name" | "age"
table: "users" | "orders"
COMPARISON: " = " | " < " | " > "
NUMBER: /[0-9]{1,3}/
"""


def ask(question, **constraint):
    messages = [{"role": "user", "content": question}]
    reply = client.chat.completions.create(model="smol", messages=messages, temperature=0, extra_body=constraint)
    return reply.choices[0].message.content


print(ask("What is the IP address of localhost?", guided_regex=IPV4))
print(ask("Which language runs in every web browser?", guided_choice=LANGUAGES))
print(ask("Write SQL for the names of the users whose age is over 30.", guided_grammar=QUERY))
