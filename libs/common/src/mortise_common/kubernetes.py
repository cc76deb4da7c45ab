"""A small Kubernetes client for the operator and the gateway, and the names that the two agree on."""

import json
import os
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import httpx

from mortise_common.errors import MortiseError, StartupError
from mortise_common.http_replies import LineReader

Object = dict[str, Any]

# On a model's workers and their Service, from which Kubernetes copies it to the EndpointSlices.
MODEL_LABEL = "mortise.dev/model"
# A gateway that holds requests for a model writes the time here. Only a change counts, so clocks need not agree.
WAKE_ANNOTATION = "mortise.dev/wake"

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT_SECONDS = 10
# By default the API server drops a misspelt field of a podTemplate, with only a warning.
_STRICT = {"fieldValidation": "Strict"}


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True


MODEL_DEPLOYMENTS = Resource("mortise.dev/v1alpha1", "ModelDeployment", "modeldeployments")
SECRETS = Resource("v1", "Secret", "secrets")


class KubernetesError(MortiseError):
    """A call failed. `status` is the HTTP status, or None if there was no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NotFoundError(KubernetesError):
    """The object, its kind or its namespace does not exist."""


class KubernetesClient:
    def __init__(self, namespace: str, http: httpx.AsyncClient, token: Callable[[], str]) -> None:
        self.namespace = namespace
        self._http = http
        self._token = token

    @classmethod
    def in_cluster(cls, namespace: str) -> Self:
        host, token = os.environ.get("KUBERNETES_SERVICE_HOST"), _ACCOUNT / "token"
        if not host or not token.exists():
            raise StartupError("cannot reach Kubernetes: this must run in a pod with a service account token")
        http = httpx.AsyncClient(
            base_url=httpx.URL(scheme="https", host=host, port=int(os.environ.get("KUBERNETES_SERVICE_PORT", 443))),
            verify=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"),
            timeout=_TIMEOUT_SECONDS,
            trust_env=False,
        )
        return cls(namespace, http, token.read_text)  # read for each call, as the kubelet rotates it

    def of_team(self, team: str) -> Self:
        """Returns a client for a team's namespace. No team means this client's own."""
        return type(self)(team or self.namespace, self._http, self._token)

    async def list(self, resource: Resource, selector: str = "") -> Object:
        return await self._call("GET", self._path(resource), params={"labelSelector": selector})

    async def get(self, resource: Resource, name: str) -> Object:
        return await self._call("GET", self._path(resource, name))

    async def create(self, resource: Resource, body: Object) -> Object:
        return await self._call("POST", self._path(resource), body, params=_STRICT)

    async def replace(self, resource: Resource, body: Object) -> Object:
        return await self._call("PUT", self._path(resource, body["metadata"]["name"]), body, params=_STRICT)

    async def delete(self, resource: Resource, name: str) -> None:
        if not name:  # the path would be that of the whole collection
            raise KubernetesError(f"cannot delete a {resource.kind} that has no name")
        # By default, a Job's pods would stay.
        await self._call("DELETE", self._path(resource, name), params={"propagationPolicy": "Background"})

    async def patch(
        self, resource: Resource, name: str, body: object, *, kind: Literal["merge", "json"] = "merge", part: str = ""
    ) -> Object:
        """Patches an object, or the subresource of it that `part` names."""
        return await self._call("PATCH", self._path(resource, name, part), body, f"application/{kind}-patch+json")

    async def apply(self, resource: Resource, body: Object, manager: str) -> Object:
        path, params = self._path(resource, body["metadata"]["name"]), {"fieldManager": manager, "force": "true"}
        return await self._call("PATCH", path, body, "application/apply-patch+yaml", params)

    async def watch(
        self, resource: Resource, selector: str, version: str, seconds: int
    ) -> AsyncIterator[tuple[str, Object]]:
        """Yields each change after `version` as its type and its object, until `seconds` pass or `version` expires."""
        params = {
            "watch": "true",
            "labelSelector": selector,
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        timeout = httpx.Timeout(_TIMEOUT_SECONDS, read=seconds + _TIMEOUT_SECONDS)
        with _as_kubernetes_error():
            async with self._http.stream(
                "GET", self._path(resource), params=params, headers=self._headers(), timeout=timeout
            ) as response:
                await _check(response)
                lines = LineReader()
                async for piece in response.aiter_bytes():
                    for event in map(json.loads, lines.feed(piece)):
                        if event["type"] == "ERROR":
                            return
                        yield event["type"], event["object"]

    async def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        params: dict[str, str] | None = None,
    ) -> Object:
        with _as_kubernetes_error():
            headers = self._headers() | {"Content-Type": content_type}
            response = await self._http.request(method, path, params=params, headers=headers, json=body)
            await _check(response)
            answer: Object = response.json()
            return answer

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token().strip()}"}

    def _path(self, resource: Resource, *more: str) -> str:
        root = "apis" if "/" in resource.api_version else "api"
        scope = f"namespaces/{self.namespace}" if resource.namespaced else ""
        return "/" + "/".join(filter(None, (root, resource.api_version, scope, resource.plural, *more)))


async def _check(response: httpx.Response) -> None:
    if response.is_success:
        return
    await response.aread()
    try:
        message = response.json()["message"]
    except (ValueError, KeyError, TypeError):
        message = f"the API server answered {response.status_code}"
    kind = NotFoundError if response.status_code == httpx.codes.NOT_FOUND else KubernetesError
    raise kind(message, response.status_code)


@contextmanager
def _as_kubernetes_error() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, OSError, ValueError) as error:
        raise KubernetesError(f"no usable answer from the API server: {error!r}") from error
