"""A loopback image registry, and images that borrow this machine's /usr."""

import hashlib
import io
import json
import platform
import re
import secrets
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BORROWED = ("/usr:/usr:ro", "/etc/alternatives:/etc/alternatives:ro")
RUNNER_UID = 1001

OCI = "application/vnd.oci.image"
MANIFEST = f"{OCI}.manifest.v1+json"


def layer(files=(), package=None):
    """`files` are scripts, or `Path`s to link to. `package` is unpacked in /home/runner."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:

        def add(name, content=b"", **attributes):
            member = tarfile.TarInfo(name)
            for key, value in {"size": len(content), "mode": 0o755, **attributes}.items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(content))

        for name in ("bin", "lib", "lib64"):
            add(name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
        add("tmp", type=tarfile.DIRTYPE, mode=0o1777)
        add("home/runner", type=tarfile.DIRTYPE, uid=RUNNER_UID)
        for path, script in dict(files).items():
            if isinstance(script, Path):
                add(path.lstrip("/"), type=tarfile.SYMTYPE, linkname=str(script))
            else:
                add(path.lstrip("/"), script if isinstance(script, bytes) else script.encode())
        if package:
            with tarfile.open(fileobj=io.BytesIO(package)) as runner:
                for member in runner:
                    content = runner.extractfile(member) if member.isfile() else None
                    member.name, member.uid = f"home/runner/{member.name[2:]}", RUNNER_UID
                    archive.addfile(member, content)
    return buffer.getvalue()


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Registry:
    def __init__(self):
        self.id = secrets.token_hex(4)  # a label of its images, and so of their containers
        self.open = threading.Event()  # cleared, it holds every request
        self.open.set()
        self.login = None  # the `Authorization` header that it insists on
        self._content = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    def push(self, name, content, user=RUNNER_UID, base=None, env=()):
        """`name` is like `ci/runner:1`. Returns the name to pull."""
        layers = [self._blob(f"{OCI}.layer.v1.tar", each) for each in (base, content) if each]
        config = {
            "os": "linux",
            "architecture": {"aarch64": "arm64", "x86_64": "amd64"}[platform.machine()],
            "config": {
                "User": str(user),
                "Env": ["PATH=/stubs:/usr/sbin:/usr/bin", *env],
                "Labels": {"test.registry": self.id},
            },
            "rootfs": {"type": "layers", "diff_ids": [each["digest"] for each in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._blob(f"{OCI}.config.v1+json", json.dumps(config).encode()),
            "layers": layers,
        }
        self._content[name] = json.dumps(manifest).encode()
        self._blob(MANIFEST, self._content[name])
        return f"{self.address}/{name}"

    def withdraw(self, name):
        del self._content[name]

    def _blob(self, media_type, content):
        self._content[key := digest(content)] = content
        return {"mediaType": media_type, "digest": key, "size": len(content)}

    def _find(self, path):
        if found := re.fullmatch("/v2/(.+)/(?:manifests|blobs)/(.+)", path):
            repository, key = found.groups()
            return self._content.get(key if key.startswith("sha256:") else f"{repository}:{key}")
        return b"{}"

    def _handler(self):
        registry = self
        unknown = b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.open.wait()
                admitted = registry.login in (None, self.headers["Authorization"])
                content = admitted and registry._find(self.path)
                self.send_response(200 if content else 404 if admitted else 401)
                self.send_header("WWW-Authenticate", 'Basic realm="test"')
                self.send_header("Content-Type", MANIFEST if content else "application/json")
                self.send_header("Content-Length", str(len(content or unknown)))
                self.end_headers()
                self.wfile.write(content or unknown)

            def handle(self):
                if self.rfile.peek(1)[:1] == b"\x16":  # Podman tries TLS first
                    self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
                else:
                    super().handle()

            def log_message(self, *_):
                pass

        return Handler
