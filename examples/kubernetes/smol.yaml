# A small model that calls tools, on CPUs.
apiVersion: mortise.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: smol
spec:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  aliases: [gpt-4o]
  kvCacheSize: 2Gi
  resources:
    requests: {cpu: 1, memory: 8Gi}
  warmup:
    - |
      {"response_format": {"type": "json_schema", "json_schema": {"name": "verdict", "schema": {
        "type": "object", "properties": {"spam": {"type": "boolean"}}, "required": ["spam"]}}}}
