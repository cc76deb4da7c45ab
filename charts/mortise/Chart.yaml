apiVersion: v2
name: mortise
description: An OpenAI-compatible inference gateway whose tool calls and structured output always fit their schema
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep action of preStop hooks, and ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"
keywords: [llm, inference, openai, structured-output, tool-calling]
