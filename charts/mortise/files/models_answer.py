"""`helm test`: the gateway is ready, and every model gives a constrained reply. A sleeping model is woken."""

import os
import sys

import httpx

CHOICES = ["yes", "no"]

key = os.environ.get("MORTISE_API_KEY")
headers = {"Authorization": f"Bearer {key}"} if key else {}
with httpx.Client(base_url=os.environ["MORTISE_URL"], headers=headers, timeout=900, trust_env=False) as gateway:
    gateway.get("/ready").raise_for_status()
    for model in gateway.get("/v1/models").raise_for_status().json()["data"]:
        question = {"messages": [{"role": "user", "content": "Is water wet?"}], "guided_choice": CHOICES}
        reply = gateway.post("/v1/chat/completions", json={"model": model["id"], **question})
        if not reply.is_success or reply.json()["choices"][0]["message"]["content"] not in CHOICES:
            sys.exit(f"{model['id']} failed: {reply.text}")
        print(f"{model['id']} answered")
