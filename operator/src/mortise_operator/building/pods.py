"""Builds the templates of a model's pods. The same spec always gives the same templates."""

import re
from collections.abc import Mapping

from mortise_common.api.names import qualified
from mortise_common.api.pod_settings import GPU
from mortise_common.api.spec import ClaimedVolume, ModelDeploymentSpec, worker_environment
from mortise_common.kubernetes import Object
from mortise_operator.api.resources import GROUP_LABEL, TEMPLATE_LABEL, digest, helper_labels, selector, worker_labels
from mortise_operator.building import vllm, weights
from mortise_operator.building.defaults import WorkerDefaults
from mortise_operator.building.overlay import overlaid

PORT = 50051

_METRICS_PORT = 9464
_LISTENERS = {"MORTISE_LISTEN": f"[::]:{PORT}", "MORTISE_METRICS_PORT": str(_METRICS_PORT)}
_FINGERPRINT = {
    "name": "MORTISE_FINGERPRINT",
    "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{TEMPLATE_LABEL}']"}},
}
_UNLISTING_SECONDS = 3  # for every gateway to hear that a worker is going, before it stops taking requests
_EXIT_SECONDS = 5
_LOADING_SECONDS = 24 * 3600
_PROBE_SECONDS = 2
# Labels by which tools know what they have applied. On a child they would claim it, and some change at each upgrade.
_TOOLS_LABEL = re.compile(
    r"app\.kubernetes\.io/(?!part-of)|(.+\.)?(helm\.sh|argoproj\.io|fluxcd\.io|applyset\.kubernetes\.io|mortise\.dev)/"
)


def inherited_labels(metadata: Object) -> dict[str, str]:
    """Returns those of a model's labels that its children and its pods get."""
    return {name: value for name, value in metadata.get("labels", {}).items() if not _TOOLS_LABEL.match(name)}


def worker_template(metadata: Object, spec: ModelDeploymentSpec, defaults: WorkerDefaults, team: str = "") -> Object:
    """Returns the template of a worker's pod, which on several nodes is the leader's."""
    name = metadata["name"]
    own = worker_environment(spec) | _LISTENERS
    own |= {"MORTISE_MODEL": weights.location(spec), "MORTISE_NAME": qualified(team, name)}
    if spec.engine == "vllm":
        defaults = defaults.without_redis()  # neither container has a use for it, so neither gets its password
        own["MORTISE_VLLM_URL"] = vllm.URL
    ready, alive = _checks(tls=defaults.tls)
    worker = _container("sidecar" if spec.engine == "vllm" else "worker", spec, defaults, own)
    worker["env"].append(_FINGERPRINT)
    worker["volumeMounts"] += defaults.volume_mounts
    worker |= {
        "ports": [{"name": "grpc", "containerPort": PORT}, {"name": "metrics", "containerPort": _METRICS_PORT}],
        # Kubernetes holds back the other probes until this one passes, so loading may take all day.
        "startupProbe": _probe(ready, _PROBE_SECONDS, _LOADING_SECONDS // _PROBE_SECONDS),
        "readinessProbe": _probe(ready, _PROBE_SECONDS, 3),
        "livenessProbe": _probe(alive, 10, 6),
        "lifecycle": {"preStop": {"sleep": {"seconds": _UNLISTING_SECONDS}}},
    }
    pod: Object = _pod(spec, defaults) | {
        "terminationGracePeriodSeconds": _UNLISTING_SECONDS + spec.drain_seconds + _EXIT_SECONDS,
        "topologySpreadConstraints": [_spread(name)],
        "initContainers": _fetchers(spec, defaults),
        "containers": [worker],
    }
    pod["volumes"] += defaults.volumes
    if spec.engine == "vllm":
        # As an init container that keeps running, it stops last.
        pod["initContainers"].append(_vllm_container(spec, defaults))
        pod["volumes"].append(vllm.SHARED_MEMORY[0])
    else:
        worker["resources"] = _resources(spec, defaults)
    labels = worker_labels(name) | ({GROUP_LABEL: "true"} if spec.nodes > 1 else {})
    template = _with_overlays(pod, metadata, spec, defaults, labels, "vllm" if spec.engine == "vllm" else "worker")
    template["metadata"]["labels"][TEMPLATE_LABEL] = digest(template)
    return template


def follower_template(name: str, leader: Object) -> Object:
    """Returns the template of a group's other pods. They run the leader's vLLM, with no server and no sidecar."""
    pod = leader["spec"]
    [server] = (each for each in pod["initContainers"] if each["name"] == "vllm")
    follower = {field: value for field, value in server.items() if not field.endswith(("Probe", "restartPolicy"))}
    follower["args"] = [*follower["args"], "--headless"]
    waiting = {field: server[field] for field in ("image", "imagePullPolicy", "securityContext", "resources")}
    waiting |= {"name": "await-leader", "command": vllm.await_leader()}
    kept = {label: value for label, value in leader["metadata"]["labels"].items() if label not in selector(name)}
    containers = {
        "initContainers": [*(each for each in pod["initContainers"] if each is not server), waiting],
        "containers": [follower, *(each for each in pod["containers"] if each["name"] != "sidecar")],
    }
    labels = kept | helper_labels(name, "follower")
    return {"metadata": leader["metadata"] | {"labels": labels}, "spec": pod | containers}


def prefetch_template(metadata: Object, spec: ModelDeploymentSpec, defaults: WorkerDefaults) -> Object:
    """Returns the template of the Job that fills the cache. It runs where the workers may, and takes no GPU."""
    pod = _pod(spec, defaults) | {"containers": _fetchers(spec, defaults)}
    template = _with_overlays(pod, metadata, spec, defaults, helper_labels(metadata["name"], "prefetch"), "worker")
    # Another container would keep the Job from ending.
    containers = [each for each in template["spec"]["containers"] if each["name"] == "fetch"]
    template["spec"] |= {"containers": containers, "restartPolicy": "OnFailure", "resourceClaims": []}
    return template


def _with_overlays(
    pod: Object, metadata: Object, spec: ModelDeploymentSpec, defaults: WorkerDefaults, own: Object, engine: str
) -> Object:
    """Gives a pod its labels and the overlays. Neither of those can change the labels by which it is found."""
    template: Object = {"metadata": {"labels": inherited_labels(metadata)}, "spec": pod}
    template = overlaid(template, defaults.pod_template, engine)
    # The model's own fields come after the chart's overlay, and before its own.
    placement = ("nodeSelector", "tolerations", "affinity", "runtimeClassName")
    template["spec"] |= {field: value for field, value in spec.to_wire().items() if field in placement}
    template = overlaid(template, spec.pod_template.to_wire() if spec.pod_template else {}, engine)
    template["metadata"]["labels"] = template["metadata"]["labels"] | defaults.labels | own
    return template


def _pod(spec: ModelDeploymentSpec, defaults: WorkerDefaults) -> Object:
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service named mortise-… would become MORTISE_… variables
        "imagePullSecrets": defaults.image_pull_secrets,
        "securityContext": defaults.pod_security_context,
        "volumes": [volume for volume, _ in _volumes(spec)],
    }


def _container(name: str, spec: ModelDeploymentSpec, defaults: WorkerDefaults, values: Mapping[str, str]) -> Object:
    """Returns what all of a model's containers have. It has our image, and the sidecar's small resources."""
    container = {
        "name": name,
        "image": spec.image or _our_image(spec, defaults),
        "imagePullPolicy": defaults.image_pull_policy,
        "env": _environment(spec, defaults.env, values),
        "resources": defaults.sidecar_resources,
        "securityContext": defaults.security_context,
        "volumeMounts": [mount for _, mount in _volumes(spec)],
        "terminationMessagePolicy": "FallbackToLogsOnError",  # its last line says why it could not start
    }
    return container | ({"envFrom": [{"secretRef": {"name": spec.storage_secret}}]} if spec.storage_secret else {})


def _our_image(spec: ModelDeploymentSpec, defaults: WorkerDefaults) -> str:
    if spec.engine == "vllm":
        return defaults.sidecar_image
    return defaults.cuda_image if _has_gpu(spec) else defaults.image


def _fetchers(spec: ModelDeploymentSpec, defaults: WorkerDefaults) -> list[Object]:
    """Returns the container that brings the weights before the engine starts, if one is needed."""
    if image := weights.image_of(spec):
        copier = _container("fetch", spec, defaults, {})
        # The volume of models would hide the image's own /models.
        mounts = [mount for mount in copier["volumeMounts"] if mount["mountPath"] == weights.FROM_IMAGE]
        copier.pop("envFrom", None)
        return [copier | {"image": image, "command": weights.COPY_FROM_IMAGE, "env": [], "volumeMounts": mounts}]
    if link := weights.fetched_to(spec):
        values = {"MORTISE_MODEL": spec.model, "MORTISE_REVISION": spec.revision or "", "MORTISE_LINK": link}
        return [_container("fetch", spec, defaults.without_redis(), values) | {"command": ["mortise", "fetch"]}]
    return []


def _vllm_container(spec: ModelDeploymentSpec, defaults: WorkerDefaults) -> Object:
    """Returns vLLM's container. It has none of the chart's mounts, which hold the services' credentials."""
    image = (spec.vllm and spec.vllm.image) or defaults.vllm_image
    check = {"exec": {"command": vllm.health_check()}}
    server = _container("vllm", spec, defaults, vllm.environment(spec))
    server["volumeMounts"].append(vllm.SHARED_MEMORY[1])
    arguments = list(map(_literal, vllm.arguments(spec, image)))
    if spec.nodes > 1:
        arguments += vllm.group_arguments(spec.nodes)
        server["env"].insert(0, vllm.POD_ADDRESS)
    return server | {
        "image": image,
        "restartPolicy": "Always",
        "command": ["vllm", "serve"],
        "args": arguments,
        "resources": _resources(spec, defaults),
        "startupProbe": _probe(check, _PROBE_SECONDS, _LOADING_SECONDS // _PROBE_SECONDS, timeout=10),
        "livenessProbe": _probe(check, 10, 6, timeout=10),
    }


def _resources(spec: ModelDeploymentSpec, defaults: WorkerDefaults) -> Object:
    """Adds the chart's requests to the model's resources. A limit alone is a request too, so it is left alone."""
    own = spec.resources.to_wire() if spec.resources else {}
    requests = {name: amount for name, amount in defaults.requests.items() if name not in own.get("limits", {})}
    return own | ({"requests": requests | own.get("requests", {})} if requests else {})


def _has_gpu(spec: ModelDeploymentSpec) -> bool:
    if not spec.resources:
        return False
    asked = (name for name, amount in (spec.resources.limits or {}).items() if str(amount) != "0")
    return bool(spec.resources.claims) or any(name.startswith((GPU, "nvidia.com/mig-")) for name in asked)


def _spread(name: str) -> Object:
    return {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": selector(name)},
    }


def _literal(text: str) -> str:
    """Escapes a value, or Kubernetes would replace $(NAME) in a model's name with that variable's value."""
    return text.replace("$", "$$")


def _environment(spec: ModelDeploymentSpec, shared: list[Object], values: Mapping[str, str]) -> list[Object]:
    values = {**values, "HF_HOME": f"{weights.CACHE}/huggingface"}
    variables = [*shared, *({"name": name, "value": _literal(value)} for name, value in values.items())]
    if spec.hub_token_secret:
        variables.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": spec.hub_token_secret.to_wire()}})
    variables += (variable.to_wire() for variable in spec.env)
    by_name = {variable["name"]: variable for variable in variables}
    if "MORTISE_LOG_LEVEL" in by_name:  # the chart's level, which comes in a file, must not override it
        by_name.pop("MORTISE_LOG_LEVEL_FILE", None)
    return list(by_name.values())


def _volumes(spec: ModelDeploymentSpec) -> list[tuple[Object, Object]]:
    """Returns the model's volumes, each with its mount."""
    volumes = [_volume("tmp", "/tmp", None), _volume("cache", weights.CACHE, spec.cache_volume)]
    if spec.model_volume:
        volumes.append(_volume("models", "/models", spec.model_volume, read_only=True))
    if weights.image_of(spec):
        volumes.append(_volume("weights", weights.FROM_IMAGE, None))
    return volumes


def _volume(name: str, path: str, claim: ClaimedVolume | None, *, read_only: bool = False) -> tuple[Object, Object]:
    mount: Object = {"name": name, "mountPath": path, "readOnly": read_only}
    if claim is None:
        return {"name": name, "emptyDir": {}}, mount
    if claim.sub_path:
        mount["subPath"] = claim.sub_path
    return {"name": name, "persistentVolumeClaim": {"claimName": claim.claim_name, "readOnly": read_only}}, mount


def _checks(*, tls: bool) -> list[Object]:
    """Returns the checks of readiness and of liveness. The kubelet's gRPC probe does not speak TLS."""
    if tls:
        return [{"httpGet": {"port": _METRICS_PORT, "path": path}} for path in ("/ready", "/health")]
    return [{"grpc": {"port": PORT, "service": service}} for service in ("", "liveness")]


def _probe(check: Object, period: int, failures: int, timeout: int = 5) -> Object:
    return check | {"periodSeconds": period, "timeoutSeconds": timeout, "failureThreshold": failures}
