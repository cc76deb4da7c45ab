"""What the chart decides for every worker."""

from typing import Self

from pydantic import Field

from mortise_common.api.manifest import Manifest
from mortise_common.kubernetes import Object


class WorkerDefaults(Manifest):
    image: str
    cuda_image: str
    vllm_image: str = ""
    sidecar_image: str = ""
    requests: Object = Field(default={})
    sidecar_resources: Object = Field(default={})
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[Object] = Field(default=[])
    labels: dict[str, str] = Field(default={})
    pod_security_context: Object = Field(default={})
    security_context: Object = Field(default={})
    pod_template: Object = Field(default={})
    env: list[Object] = Field(default=[])
    volumes: list[Object] = Field(default=[])
    volume_mounts: list[Object] = Field(default=[])
    tls: bool = False
    # The Secret in each team's namespace that takes the place of the release's token and certificate.
    team_secret: str = ""
    # Changes with all of the above, and with the operator's image.
    release: str = ""

    def without_redis(self) -> Self:
        return self.model_copy(
            update={
                "env": [variable for variable in self.env if "REDIS_" not in variable["name"]],
                "volumes": [volume for volume in self.volumes if volume["name"] != "redis-ca"],
                "volume_mounts": [mount for mount in self.volume_mounts if mount["name"] != "redis-ca"],
            }
        )

    def for_team(self) -> Self:
        """Returns the defaults for a team's workers. They get no Redis, where other teams' responses are."""
        shared, own = self.without_redis(), {"secretName": self.team_secret}
        volumes = [each | {"secret": each["secret"] | own} if "secret" in each else each for each in shared.volumes]
        return shared.model_copy(update={"volumes": volumes})
