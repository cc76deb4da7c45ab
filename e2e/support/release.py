"""The chart, installed as the tests need it, and the way in through its ingress."""

import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import httpx
import openai
import yaml

from e2e.support.cluster import CHART, NODE_ADDRESS, PATIENCE_SECONDS, Namespace, model_manifest, run

HOST = "mortise.test"
TEAM = "mortise-e2e-team"
OTLP_PORT = 4318
INGRESS_URL = os.environ.get("E2E_INGRESS_URL", "http://127.0.0.1")
MODELS_PATH = os.environ.get("E2E_MODELS_PATH")
DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
REDIS_IMAGE = os.environ.get("E2E_REDIS_IMAGE", DEFAULTS["redis"]["image"])

# Small enough for several workers to share two cores.
SMOL = {"kvCacheSize": "128Mi", "contextLength": 2048, "threads": 1} | (
    {"model": "/models/smol", "modelVolume": {"claimName": "models"}}
    if MODELS_PATH
    else {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}
)
# Such a model's pods are never scheduled, so replicas cost nothing.
NOWHERE = {"nodeSelector": {"mortise.dev/e2e": "nowhere"}}
VALUES = {
    "image": {
        "registry": os.environ.get("E2E_REGISTRY", DEFAULTS["image"]["registry"]),
        "tag": os.environ.get("E2E_TAG", ""),
    },
    "compiler": {"dnsCacheSeconds": int(os.environ.get("E2E_DNS_SECONDS", DEFAULTS["compiler"]["dnsCacheSeconds"]))},
    "gateway": {"keys": {"narrow": {"models": ["smol"]}, "limited": {"requestsPerMinute": 2}}},
    "redis": {"image": REDIS_IMAGE},
    # A dozen workers must fit a small node.
    "worker": {"resources": {"requests": {"cpu": "20m", "memory": "64Mi"}}},
    # Only a request whose caller asks for it is traced, and one test does.
    "otel": {"endpoint": f"http://{NODE_ADDRESS}:{OTLP_PORT}", "sampleRatio": 0} if NODE_ADDRESS else {},
    "ingress": {"enabled": True, "host": HOST, "tlsSecret": "ingress-tls"},
}


class Release(Namespace):
    def __init__(self, name, host=HOST, values=VALUES):
        super().__init__(name)
        self.host, self.values = host, values

    def __exit__(self, *details):
        self.helm("uninstall", "mortise", "--ignore-not-found", "--no-hooks")  # some of it is outside the namespace
        super().__exit__(*details)

    def install(self, models):
        self.certificate = self.tls_secret("ingress-tls", self.host)
        self.notes = self.deploy("install", {"models": models})
        self.api_key = self.secret("mortise-api-key", "api-key")

    def deploy(self, verb, values):
        # Not --wait, which would also wait for the models, one after another.
        output = self.helm(verb, "mortise", CHART, values=self.values | values).stdout
        for component in ("operator", "compiler", "gateway"):
            self.rolled_out(f"mortise-{component}")
        return output

    def tls_secret(self, name, host):
        """Makes a Secret with a self-signed certificate, which it returns."""
        with tempfile.TemporaryDirectory() as folder:
            key, certificate = Path(folder, "key"), Path(folder, "certificate")
            subject = ("-subj", "/CN=e2e", "-addext", f"subjectAltName=DNS:{host}")
            outputs = ("-keyout", key, "-out", certificate)
            run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *outputs)
            contents = {"tls.key": key, "tls.crt": certificate, "ca.crt": certificate}
            files = (f"--from-file={entry}={path}" for entry, path in contents.items())
            self.kubectl("create", "secret", "generic", name, "--type=kubernetes.io/tls", *files)
            return certificate.read_text()

    def apply_model(self, name, **spec):
        self.apply(model_manifest(name, SMOL | spec))

    def await_ready(self, model):
        self.wait(f"modeldeployment/{model}", "condition=Ready")

    def component(self, name):
        return self.pods(f"app.kubernetes.io/component={name}")

    def addresses(self, component):
        return [pod["status"]["podIP"] for pod in self.component(component)]

    def client(self, **options):
        """It never retries, so a lost request shows."""
        settings = {"api_key": self.api_key, "max_retries": 0, "timeout": PATIENCE_SECONDS} | options
        http = httpx.Client(trust_env=False)
        return openai.OpenAI(
            base_url=f"{INGRESS_URL}/v1", default_headers={"Host": self.host}, http_client=http, **settings
        )

    def models_volume(self):
        return self.host_volume("models", MODELS_PATH) if MODELS_PATH else nullcontext()
