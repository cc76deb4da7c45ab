"""`helm test`: the gateway is ready, asks for a key, and every model gives a constrained reply.

A sleeping model is woken.
"""

import os
import sys
from pathlib import Path

import httpx
import yaml

CHOICES = ["yes", "no"]


def widest_key(folder: Path) -> str:
    if (folder / "api-key").exists():
        return (folder / "api-key").read_text().strip()
    if (folder / "keys.yaml").exists():
        keys = yaml.safe_load((folder / "keys.yaml").read_text())["keys"]
    else:
        named = yaml.safe_load((folder / "named-keys.yaml").read_text()).items()
        keys = [fields | {"key": (folder / f"key-{name}").read_text().strip()} for name, fields in named]
    return min(keys, key=lambda key: key.get("models") is not None)["key"]


with httpx.Client(base_url=os.environ["MORTISE_URL"], timeout=900, trust_env=False) as gateway:
    gateway.get("/ready").raise_for_status()
    if folder := os.environ.get("MORTISE_API_KEYS_FILE"):
        if gateway.get("/v1/models").status_code != 401:
            sys.exit("the gateway does not ask for a key")
        gateway.headers["Authorization"] = f"Bearer {widest_key(Path(folder))}"
    for model in gateway.get("/v1/models").raise_for_status().json()["data"]:
        question = {"messages": [{"role": "user", "content": "Is water wet?"}], "guided_choice": CHOICES}
        reply = gateway.post("/v1/chat/completions", json={"model": model["id"], **question})
        if not reply.is_success or reply.json()["choices"][0]["message"]["content"] not in CHOICES:
            sys.exit(f"{model['id']} failed: {reply.text}")
        print(f"{model['id']} answered")
