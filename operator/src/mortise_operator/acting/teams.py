"""Gives each team's namespace the credentials that its workers need, which open nothing of another team's."""

import base64
import time

from mortise_common.kubernetes import SECRETS, KubernetesClient
from mortise_common.runtime import credentials
from mortise_operator.api.resources import MANAGED_BY_LABEL, OPERATOR_NAME

_REWRITE_SECONDS = 60


class TeamSecrets:
    """Writes a Secret when the token or the certificate changes, and at intervals in case it was deleted."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._written: dict[str, tuple[dict[str, bytes], float]] = {}

    async def ensure(self, client: KubernetesClient) -> None:
        team = client.namespace
        files = {"token": "\n".join(credentials.tokens_of(team)).encode()}
        files |= credentials.tls.files if credentials.tls else {}
        written, when = self._written.get(team, ({}, 0.0))
        if files == written and time.monotonic() - when < _REWRITE_SECONDS:
            return
        secret = {
            "apiVersion": SECRETS.api_version,
            "kind": SECRETS.kind,
            "metadata": {"name": self._name, "labels": {MANAGED_BY_LABEL: OPERATOR_NAME}},
            "data": {name: base64.b64encode(content).decode() for name, content in files.items()},
        }
        await client.apply(SECRETS, secret, manager=OPERATOR_NAME)
        self._written[team] = files, time.monotonic()
