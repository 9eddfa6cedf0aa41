"""A webhook's or an aggregated API's server that really answers, for as long as its Deployment has a ready pod."""

import base64
import contextlib
import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dashboard.sandbox.kube import Ref
from dashboard.sandbox.kubelet import is_ready
from dashboard.sandbox.process import free_port
from tests.support import until

# The API server then calls a Service at its cluster IP, which in the sandbox is a loopback address.
BY_CLUSTER_IP = ["--enable-aggregator-routing=false"]


def deployment(stage, ref, meta=None, **pod):
    labels = {"app": ref.name} | (meta or {}).get("labels", {})
    spec = {"containers": [{"name": "app", "image": "registry.example.com/app:1.0.0"}], **pod}
    template = {"metadata": {"labels": labels}, "spec": spec}
    made = stage.admin.create(ref, meta, spec={"selector": {"matchLabels": {"app": ref.name}}, "template": template})
    until(f"ready {ref}", lambda: stage.admin.get(ref)["status"].get("readyReplicas"))
    return made


def _identity(host, path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "backend")])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(hours=1), now + timedelta(days=1))
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    pem = serialization.Encoding.PEM
    certificate = draft.sign(key, hashes.SHA256()).public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate + secret)
    return certificate


class Backend:
    def __init__(self, stage, namespace, folder):
        self.stage, self.called, port = stage, threading.Event(), free_port()
        self.workload = Ref("apps/v1", "Deployment", "backend", namespace)
        deployment(stage, self.workload)
        spec = {"selector": {"app": "backend"}, "ports": [{"name": "https", "port": port}]}
        address = stage.admin.create(Ref("v1", "Service", "backend", namespace), spec=spec)["spec"]["clusterIP"]
        assert address.startswith("127.")
        self.service = {"namespace": namespace, "name": "backend", "port": port}
        self.ca = base64.b64encode(_identity(f"backend.{namespace}.svc", folder / namespace)).decode()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / namespace)
        self._server = ThreadingHTTPServer((address, port), self._handler())
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def pods(self):
        return self.stage.admin.items(Ref("v1", "Pod", "", self.workload.namespace), labelSelector="app=backend")

    def hook(self, name, rule):
        """A webhook that allows all, and is known to have been called."""
        ref = Ref("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name)
        hook = {
            "name": f"{name}.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": self.service, "caBundle": self.ca},
            "rules": [{"apiVersions": ["*"], "operations": ["UPDATE", "DELETE"]} | rule],
        }
        self.stage.admin.create(ref, webhooks=[hook])
        return ref

    def publish(self):
        """Give its pod an endpoint. That address is never dialled: a call has already come by the cluster IP."""
        assert self.called.is_set()
        self.stage.admin.merge(Ref.of(self.pods()[0]), {"status": {"podIP": "192.0.2.1"}}, "/status")
        slices = Ref("discovery.k8s.io/v1", "EndpointSlice", "", self.workload.namespace)
        until("an endpoint", lambda: any(it.get("endpoints") for it in self.stage.admin.items(slices)))

    def _handler(self):
        backend = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                version = self.path.partition("?")[0].removeprefix("/apis/")
                listing = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": []}
                self.answer(listing if version.count("/") == 1 and not version.startswith("/") else None)

            def do_POST(self):
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.answer(review | {"response": {"uid": review["request"]["uid"], "allowed": True}})

            def answer(self, body):
                up = any(map(is_ready, backend.pods()))
                backend.called.set()
                with contextlib.suppress(OSError):
                    self.send_response(503 if not up else 200 if body else 404)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps(body or {}).encode())

            def log_message(self, *_):
                pass

        return Handler
