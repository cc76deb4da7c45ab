apiVersion: v2
name: mortise
description: An OpenAI-compatible inference gateway whose tool calls and structured output always fit their schema
type: application
# `make lock` copies these two from pyproject.toml.
version: 0.2.0
appVersion: 0.2.0
# For the sleep action of preStop hooks, and ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"
keywords: [llm, inference, openai, structured-output, tool-calling]
