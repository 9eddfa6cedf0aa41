"""Both clients reach a real API server through a proxy."""

import base64
import contextlib
import json
import socket
import socketserver
import threading

import pytest
import uvloop

from limbo.kube.async_client import AsyncClient
from limbo.kube.client import Client
from limbo.kube.credentials import Credentials
from limbo.kube.errors import Unreachable, Untrusted


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Tunnel(socketserver.StreamRequestHandler):
    """Connects to the control plane, whatever it is asked for, and records the login and the destination."""

    def handle(self):
        self.server.asked.append(self.socks() if self.rfile.peek(1)[:1] == b"\x05" else self.http())
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            back = threading.Thread(target=pump, args=(upstream, self.request))
            back.start()
            pump(self.request, upstream)
            back.join()

    def http(self):
        first, *rest = (line.decode().strip() for line in iter(self.rfile.readline, b"\r\n"))
        login = next(line.split()[-1] for line in rest if line.lower().startswith("proxy-authorization"))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return base64.b64decode(login).decode(), first.split()[1]

    def socks(self):
        self.counted(skip=1)  # the ways to authenticate
        self.wfile.write(b"\x05\x02")
        login = self.counted(skip=1) + b":" + self.counted()
        self.wfile.write(b"\x01\x00")
        assert self.rfile.read(4) == b"\x05\x01\x00\x03", "The proxy must get a name, because only it can resolve one."
        destination = f"{self.counted().decode()}:{int.from_bytes(self.rfile.read(2))}"
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return login.decode(), destination

    def counted(self, skip=0):
        return self.rfile.read(self.rfile.read(skip + 1)[-1])


@pytest.fixture
def proxy(plane):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.asked, server.upstream = True, [], plane.admin.port
        server.address = f"me:p%40ss@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def credentials(plane, tmp_path):
    def load(proxy_url, **cluster):
        path = plane.write_kubeconfig(tmp_path / "kubeconfig", plane.admin.token)
        config = json.loads(path.read_text())
        server = f"https://kubernetes.default:{plane.admin.port}"
        config["clusters"][0]["cluster"] |= {"server": server, "proxy-url": proxy_url} | cluster
        path.write_text(json.dumps(config))
        return Credentials.load(str(path))

    return load


def blocking(credentials):
    with contextlib.closing(Client(credentials)) as client:
        return client.send("GET", "/api")


def watching(credentials):
    async def get():
        async with contextlib.aclosing(AsyncClient(credentials)) as client:
            return await client.get("/api")

    return uvloop.run(get())


@pytest.mark.parametrize("get", [blocking, watching])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_requests_go_through_the_kubeconfigs_proxy(plane, proxy, credentials, scheme, get):
    assert json.loads(get(credentials(f"{scheme}://{proxy.address}")))["kind"] == "APIVersions"
    assert proxy.asked == [("me:p@ss", f"kubernetes.default:{plane.admin.port}")]


@pytest.mark.parametrize("get", [blocking, watching])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_is_down_is_named(credentials, scheme, get):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match="through the proxy"):
            get(credentials(f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"))


@pytest.mark.parametrize("get", [blocking, watching])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_the_certificate_is_checked_against_tls_server_name(proxy, credentials, scheme, get):
    url, server = f"{scheme}://{proxy.address}", "https://behind-a-tunnel.test:6443"

    assert get(credentials(url, **{"server": server, "tls-server-name": "kubernetes.default"}))
    assert proxy.asked == [("me:p@ss", "behind-a-tunnel.test:6443")]
    for wrong in ({"server": server}, {"tls-server-name": "another.test"}):
        with pytest.raises(Untrusted):
            get(credentials(url, **wrong))
