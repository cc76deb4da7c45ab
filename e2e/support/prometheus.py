"""A real Prometheus beside the cluster, set up from the chart's ServiceMonitor as the Prometheus operator would."""

import os
import re
from contextlib import contextmanager

import httpx
import yaml

from e2e.support.cluster import eventually, of_kind, render
from tests.support.processes import Process, free_port

MONITORING = {"monitoring": {"serviceMonitor": {"enabled": True, "interval": "1s"}, "alerts": {"enabled": True}}}


class Prometheus:
    def __init__(self, http):
        self._http = http

    def get(self, path, **params):
        response = self._http.get(path, params=params)
        assert response.is_success, f"{params}: {response.text}"
        return response.json()["data"]

    def query(self, expression):
        """The series that have a number. A ratio or a percentile of nothing has none."""
        return [found for found in self.get("query", query=expression)["result"] if found["value"][1] != "NaN"]

    def await_pods(self, pods):
        def scraped():
            return {found["metric"]["pod"] for found in self.query("up == 1")} >= pods

        try:
            eventually(scraped, f"Prometheus to scrape {pods}")
        except AssertionError:
            print([(target["scrapeUrl"], target["lastError"]) for target in self.get("targets")["activeTargets"]])
            raise


@contextmanager
def watching(release, folder, values=None):
    """`values` are those of the release that bear on scraping."""
    documents = render(MONITORING | (values or {}), release.name)
    (monitor,), (alerts,) = of_kind("ServiceMonitor", documents), of_kind("PrometheusRule", documents)
    jobs = [_job(release, monitor, endpoint, folder) for endpoint in monitor["spec"]["endpoints"]]
    settings = {"global": {"evaluation_interval": "3s"}, "rule_files": ["rules.yaml"], "scrape_configs": jobs}
    (folder / "rules.yaml").write_text(yaml.safe_dump(alerts["spec"]))
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_port()}"
    flags = {"config.file": folder / "prometheus.yaml", "storage.tsdb.path": folder, "web.listen-address": address}
    with (
        Process("prometheus", *(f"--{name}={value}" for name, value in flags.items())) as server,
        httpx.Client(base_url=f"http://{address}/api/v1", timeout=60, trust_env=False) as http,
    ):
        server.wait_until(lambda: "Server is ready" in server.output)
        yield Prometheus(http)


def _job(release, monitor, endpoint, folder):
    wanted = {
        "service_label_" + re.sub(r"\W", "_", label): value
        for label, value in monitor["spec"]["selector"]["matchLabels"].items()
    } | {"endpoint_port_name": endpoint["port"]}
    given = {"namespace": "namespace", "pod": "pod_name", "service": "service_name", "job": "service_name"}
    steps = [
        *({"action": "keep", "sourceLabels": [f"__meta_kubernetes_{name}"], "regex": wanted[name]} for name in wanted),
        *({"sourceLabels": [f"__meta_kubernetes_{source}"], "targetLabel": label} for label, source in given.items()),
        *endpoint["relabelings"],
    ]
    discovery = {"role": "endpoints", "kubeconfig_file": os.environ["KUBECONFIG"]}
    job = {
        "job_name": endpoint["port"],
        "scrape_interval": endpoint["interval"],
        "scheme": endpoint.get("scheme", "http"),
        "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [discovery | {"namespaces": {"names": [monitor["metadata"]["namespace"]]}}],
        "relabel_configs": [{key.replace("Label", "_label"): value for key, value in step.items()} for step in steps],
    }
    if tls := endpoint.get("tlsConfig"):
        (folder / "ca.crt").write_text(release.secret(tls["ca"]["secret"]["name"], tls["ca"]["secret"]["key"]))
        job["tls_config"] = {"server_name": tls["serverName"], "ca_file": "ca.crt"}
    return job
