"""The token and TLS between the services."""

import asyncio
import socket
import ssl
from contextlib import suppress

import grpc
import httpx
import psutil
import pytest
import trustme
from click.testing import CliRunner

from mortise_cli.commands.compiler import compiler as compiler_command
from mortise_common.errors import StartupError
from mortise_common.runtime import credentials, rpc
from mortise_gateway.backends.workers.worker_client import WorkerClient, WorkerLostError
from mortise_proto.v2 import compiler_pb2, compiler_pb2_grpc, worker_pb2, worker_pb2_grpc
from tests.support.processes import MORTISE, Process, free_port
from tests.support.server import Server
from tests.telemetry.support import TOKEN, write_certificate

REFUSED = grpc.StatusCode.UNAUTHENTICATED
CALLS = {
    "Compile": (compiler_pb2_grpc.CompilerStub, compiler_pb2.CompileRequest()),
    "FetchIndex": (compiler_pb2_grpc.CompilerStub, compiler_pb2.FetchIndexRequest()),
    "Describe": (worker_pb2_grpc.WorkerStub, worker_pb2.DescribeRequest()),
    "Generate": (worker_pb2_grpc.WorkerStub, worker_pb2.GenerateRequest()),
}


def status_of(address, folder, method, token):
    trust = grpc.ssl_channel_credentials((folder / "ca.crt").read_bytes())
    options = [("grpc.ssl_target_name_override", "mortise"), ("grpc.use_local_subchannel_pool", 1)]
    stub, request = CALLS[method]
    with grpc.secure_channel(address, trust, [*options, ("grpc.enable_http_proxy", 0)]) as channel:
        try:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            reply = getattr(stub(channel), method)(request, metadata=metadata, timeout=60)
            if method == "Generate":
                list(reply)
        except grpc.RpcError as error:
            return error.code()
    return grpc.StatusCode.OK


def address_of(embedded, command):
    children = psutil.Process(embedded.popen.pid).children()
    return next(child.environ()["MORTISE_LISTEN"] for child in children if child.cmdline()[-1] == command)


@pytest.mark.parametrize("command", ["compiler", "worker", "sidecar"])
def test_every_call_of_every_service_needs_the_token(embedded, command):
    address = address_of(embedded, command)
    for method in ["Compile", "FetchIndex"] if command == "compiler" else ["Describe", "Generate"]:
        for wrong in (None, TOKEN[:-1], TOKEN + "0"):
            assert status_of(address, embedded.tls, method, wrong) == REFUSED
        assert status_of(address, embedded.tls, method, TOKEN) not in (REFUSED, grpc.StatusCode.UNAVAILABLE)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A compiler with a token file and TLS."""
    folder, authority = tmp_path_factory.mktemp("guarded"), trustme.CA()
    write_certificate(folder, authority)
    (folder / "token").write_text(f"{TOKEN}\n")
    port, metrics_port = free_port(), free_port()
    flags = ["--tls-dir", folder, "--service-token-file", folder / "token", "--metrics-port", metrics_port]
    with (
        Process(*MORTISE, "compiler", "--listen", f"127.0.0.1:{port}", *flags) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{metrics_port}", trust_env=False) as http,
    ):

        def ready():
            with suppress(httpx.TransportError):
                return http.get("/ready").is_success

        process.wait_until(ready)
        vars(process).update(folder=folder, authority=authority, port=port, address=f"127.0.0.1:{port}", http=http)
        yield process


def test_probes_and_metrics_need_neither_token_nor_tls(guarded):
    paths = ("/health", "/ready", "/metrics", "/other")
    assert [guarded.http.get(path).status_code for path in paths] == [200, 200, 200, 404]


def test_a_gateway_with_a_wrong_token_says_so_once(embedded):
    worker = address_of(embedded, "worker")
    flags = ["--worker", worker, "--hold-seconds", 1, "--service-token", "stale", "--tls-dir", embedded.tls]
    with Server(*flags, command=(*MORTISE, "gateway")) as gateway:
        gateway.wait_until(lambda: "ERROR" in gateway.output and gateway.answers("/health"), seconds=60)
        assert gateway.chat().status_code == 503  # by which time it has tried again

        (line,) = (each for each in gateway.output.splitlines() if "ERROR" in each)
    assert f"The worker at {worker} refuses our service token." in line
    assert "stale" not in line


@pytest.mark.parametrize(
    ("server", "client"), [("right", None), (None, "right"), ("right", "stranger"), ("misnamed", "right")]
)
async def test_tls_that_is_set_up_wrongly_is_named(monkeypatch, tmp_path, caplog, server, client):
    ours = trustme.CA()
    issued = {"right": (ours, "mortise"), "misnamed": (ours, "other"), "stranger": (trustme.CA(), "mortise")}

    def use(name):
        monkeypatch.setattr(
            credentials, "tls", name and credentials.Tls(write_certificate(tmp_path / name, *issued[name]))
        )

    monkeypatch.setattr(rpc, "_HANDSHAKE_SECONDS", 0.05)
    use(server)
    await (listener := rpc.RpcServer("127.0.0.1:0", probes={})).start()
    use(client)
    worker = WorkerClient(f"127.0.0.1:{listener.port}")
    async with asyncio.timeout(60):
        while "fails the handshake" not in caplog.text:
            with pytest.raises(WorkerLostError):
                await worker.describe("")
    await worker.close()
    await listener.server.stop(None)


def test_the_token_rotates_without_a_restart(guarded):
    def accepted():
        tokens = [TOKEN, "next"]
        return [each for each in tokens if status_of(guarded.address, guarded.folder, "FetchIndex", each) != REFUSED]

    file = guarded.folder / "token"
    file.write_text(f"{TOKEN}\nnext\n")
    guarded.wait_until(lambda: accepted() == [TOKEN, "next"])
    file.write_text("next")
    guarded.wait_until(lambda: accepted() == ["next"])
    file.write_text("")
    guarded.wait_until(lambda: accepted() and "Keeping the service token" in guarded.output)

    assert accepted() == ["next"]
    assert guarded.output.count("Refusing calls from") <= 2


def test_the_certificate_is_renewed_without_a_restart(guarded):
    context = ssl.create_default_context(cafile=guarded.folder / "ca.crt")
    context.set_alpn_protocols(["h2"])

    def serial():
        with context.wrap_socket(
            socket.create_connection(("127.0.0.1", guarded.port)), server_hostname="mortise"
        ) as tls:
            return tls.getpeercert()["serialNumber"]

    before = serial()
    (guarded.folder / "tls.crt").write_text("half written")
    guarded.wait_until(lambda: serial() == before and "Keeping the certificate" in guarded.output)
    write_certificate(guarded.folder, guarded.authority)
    guarded.wait_until(lambda: serial() != before)


@pytest.mark.parametrize(
    ("text", "tls", "message"),
    [
        ("\n", False, "the service token cannot be used: it is empty"),
        ("two words", False, "the service token cannot be used: it must be ASCII, with no spaces"),
        ("fine", True, "--tls-dir needs tls.crt, its key tls.key, and ca.crt"),
    ],
)
def test_credentials_that_cannot_be_used_stop_the_start(monkeypatch, tmp_path, text, tls, message):
    monkeypatch.setattr(credentials, "_tokens", None)
    (tmp_path / "token").write_text(text)
    with pytest.raises(StartupError, match=message):
        credentials.configure(None, tmp_path / "token", tmp_path if tls else None)


def test_a_token_and_a_token_file_are_one_too_many():
    result = CliRunner().invoke(compiler_command, ["--service-token", "a", "--service-token-file", "b"])
    assert "Give either --service-token or --service-token-file." in result.output
