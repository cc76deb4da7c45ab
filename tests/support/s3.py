"""A real S3 server."""

from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from obstore.store import S3Store

from tests.support.processes import Process, free_port

BUCKET = "weights"
_USER, _PASSWORD = "tester", "not-a-secret"


class S3Server(Process):
    def __init__(self, folder, host):
        Path(folder, BUCKET).mkdir()
        address = f"{host}:{free_port()}"
        settings = {
            "MINIO_ROOT_USER": _USER,
            "MINIO_ROOT_PASSWORD": _PASSWORD,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        super().__init__(
            "minio", "server", "--address", address, "--certs-dir", f"{folder}-certs", folder, env=settings
        )
        self.url = f"http://{address}"
        self.variables = {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": _USER, "AWS_SECRET_ACCESS_KEY": _PASSWORD}

    def upload(self, folder, prefix):
        """Copies a folder's files, and returns their URL."""
        credentials = {"access_key_id": _USER, "secret_access_key": _PASSWORD}
        store = S3Store(BUCKET, prefix=prefix, endpoint=self.url, client_options={"allow_http": True}, **credentials)
        for path in Path(folder).iterdir():
            if path.is_file():
                store.put(path.name, path)
        return f"s3://{BUCKET}/{prefix}"

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/minio/health/cluster", trust_env=False).is_success


@contextmanager
def s3_server(folder, host="127.0.0.1"):
    with S3Server(folder, host) as server:
        server.wait_until(server.is_ready)
        yield server
