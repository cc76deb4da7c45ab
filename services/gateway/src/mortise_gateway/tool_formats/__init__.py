"""How each model family writes tool calls. One description yields the prompt, the grammar and the parser."""
