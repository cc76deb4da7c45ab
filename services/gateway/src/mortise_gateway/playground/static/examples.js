// Ready examples. The first of each mode is what its editor starts with.

export const EXAMPLES = [
  {
    title: "Extract a record",
    about: "A sentence in, typed fields out.",
    mode: "schema",
    message: "Ada Lovelace, born in 1815 in London, worked on mathematics and computing. Make a record of her.",
    text: `{
  "type": "object",
  "properties": {
    "name": {"type": "string"},
    "year": {"type": "integer"},
    "city": {"type": "string"},
    "fields": {
      "type": "array",
      "items": {"type": "string"},
      "minItems": 2,
      "maxItems": 2
    }
  },
  "required": ["name", "year", "city", "fields"]
}`,
  },
  {
    title: "Call a tool",
    about: "The model calls, and you play the tool.",
    mode: "tools",
    message: "What is the weather in Oslo, in celsius?",
    text: `[
  {
    "type": "function",
    "function": {
      "name": "get_weather",
      "description": "The weather in a city",
      "parameters": {
        "type": "object",
        "properties": {
          "city": {"type": "string"},
          "unit": {
            "enum": ["celsius", "fahrenheit"]
          }
        },
        "required": ["city", "unit"]
      }
    }
  }
]`,
  },
  {
    title: "Classify a review",
    about: "One of three words, and never a fourth.",
    mode: "choice",
    message: "Classify the sentiment as positive, neutral or negative: I love this chisel, it is wonderful!",
    text: "positive\nneutral\nnegative",
  },
  {
    title: "Write a date",
    about: "In one format, whatever the model prefers.",
    mode: "regex",
    message: "Apollo 11 landed on July 20, 1969. Write that date in ISO format.",
    text: String.raw`(19|20)\d\d-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])`,
  },
  {
    title: "Write a query",
    about: "SQL that can only read your own tables.",
    mode: "grammar",
    message: "Write SQL for the names of the users whose age is over 30.",
    text: `start: "SELECT " columns " FROM " rows ";"
rows: table " WHERE " column COMPARISON NUMBER
columns: column (", " column)?
column: "name" | "age" | "email"
table: "users" | "orders"
COMPARISON: " = " | " < " | " > "
NUMBER: /[0-9]{1,3}/`,
  },
  {
    title: "Ask for any JSON",
    about: "No schema, and it still parses.",
    mode: "json",
    message: "Give the name, capital and currency of Japan as JSON.",
  },
  {
    title: "Keep tags apart",
    about: "A rule that the validator holds, not the mask.",
    mode: "schema",
    message: "Give a title and three tags for an article about baking bread at home.",
    text: `{
  "type": "object",
  "properties": {
    "title": {"type": "string"},
    "tags": {
      "type": "array",
      "items": {"type": "string"},
      "minItems": 3,
      "maxItems": 3,
      "uniqueItems": true
    }
  },
  "required": ["title", "tags"]
}`,
  },
  {
    title: "Just chat",
    about: "No constraint, for comparison.",
    mode: "text",
    message: "In one sentence, what is a mortise and tenon joint?",
  },
];
