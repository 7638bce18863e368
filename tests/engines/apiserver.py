"""A real kube-apiserver on etcd, set up with the shipped Role. No controller or scheduler runs."""

import http.client
import json
import os
import platform
import secrets
import shutil
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

import yaml

from tests.engines.network import make_certificate
from tests.support.needs import need
from tests.support.ports import reserved_port

TOP = Path(__file__).parents[2]
ENGINES = TOP / ".engines"
DEPLOY = TOP / "docs" / "deploy"
NAMESPACE = "stablehand-runners"
RUNNERS = f"/api/v1/namespaces/{NAMESPACE}"

# Off, since they only slow the start: APIs that nothing here uses, and policies with no rules.
UNUSED_APIS = ("autoscaling/v1", "autoscaling/v2", "batch/v1", "events.k8s.io/v1", "policy/v1")
UNUSED_POLICIES = ("MutatingAdmissionPolicy", "ValidatingAdmissionPolicy")
TUNING = {
    "GOGC": "800",
    "GOMAXPROCS": "1",  # idle threads spin, which is dear under an emulator
    "QEMU_CPU": "qemu64",  # emulated vector instructions are slower than doing without
    "ETCD_UNSUPPORTED_ARCH": "arm64",
}


def shipped(name):
    return list(yaml.safe_load_all((DEPLOY / name).read_text()))


def collection_of(manifest):
    version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{manifest['kind'].lower()}s"


class ApiServer:
    def __init__(self):
        need((ENGINES / "bin/kube-apiserver").exists(), "the engines that .ci/engines installs")
        self._folder = Path(tempfile.mkdtemp(prefix="apiserver-"))
        self.tls_dir = make_certificate(self._folder / "tls")
        self.tls = ssl.create_default_context(cafile=self.tls_dir / "ca.pem")
        self.admin = {"Authorization": f"Bearer {secrets.token_hex()}"}
        self.port, *etcd_ports = (reserved_port() for _ in range(3))
        self.url = f"https://127.0.0.1:{self.port}"
        self._processes = []
        try:
            self._start(*(f"http://127.0.0.1:{port}" for port in etcd_ports))
            self._await_ready()
            self._install()
        except BaseException:
            self.close()
            raise

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        shutil.rmtree(self._folder)

    def call(self, method, path, body=None):
        """As the administrator."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        try:
            headers = {**self.admin, "Content-Type": kind}
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        assert response.status < 300, text
        assert not response.getheader("Warning")
        return json.loads(text) if text.startswith("{") else text

    def items(self, kind):
        return self.call("GET", f"{RUNNERS}/{kind}")["items"]

    def clear(self):
        for kind in ("pods", "secrets", "resourcequotas"):
            self.call("DELETE", f"{RUNNERS}/{kind}", {"gracePeriodSeconds": 0})

    def write_kubeconfig(self, path, url=None, user=None, more=()):
        """For the shipped service account, which has the shipped Role and no other."""
        cluster = {"server": url or self.url, "certificate-authority": str(self.tls_dir / "ca.pem")}
        cluster.update(more)
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user or {"token": self.token}}],
        }
        path.write_text(yaml.safe_dump(config))
        return str(path)

    def _start(self, clients, peers):
        token = self.admin["Authorization"].split()[1]
        (self._folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self._spawn(
            ENGINES / "bin/etcd",
            "--unsafe-no-fsync",
            *(f"--{each}-client-urls={clients}" for each in ("listen", "advertise")),
            *(f"--{each}-peer-urls={peers}" for each in ("listen", "initial-advertise")),
            f"--initial-cluster=default={peers}",
        )
        emulator = (ENGINES / "bin/qemu-x86_64-static", "-L", ENGINES / "x86_64")
        self._spawn(
            *(() if platform.machine() == "x86_64" else emulator),
            ENGINES / "bin/kube-apiserver",
            f"--etcd-servers={clients}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=tls/cert.pem",
            "--tls-private-key-file=tls/key.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=tls/cert.pem",
            "--service-account-signing-key-file=tls/key.pem",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-priority-and-fairness=false",
            "--allow-privileged",
            "--profiling=false",
            f"--runtime-config={','.join(f'{api}=false' for api in UNUSED_APIS)}",
            f"--disable-admission-plugins={','.join(UNUSED_POLICIES)}",
        )

    def _spawn(self, *command):
        env = {"PATH": os.environ["PATH"], **TUNING}
        # Linux shares the CPU between sessions, and the longest tests of a run wait on this one.
        options = {"cwd": self._folder, "env": env, "start_new_session": True}
        with (self._folder / "log").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        self._processes.append(process)

    def _await_ready(self):
        """The server quits if its first chores take a minute. The next finds most of them done."""
        chances = 1
        while True:
            try:
                self.call("GET", "/readyz")
                return
            except (AssertionError, OSError):
                if chances and self._processes[-1].poll() is not None:
                    chances -= 1
                    self._spawn(*self._processes.pop().args)
                alive = all(process.poll() is None for process in self._processes)
                assert alive, (self._folder / "log").read_text()[-3000:]
                time.sleep(0.5)

    def _install(self):
        for manifest in shipped("runners.yaml"):
            self.call("POST", collection_of(manifest), manifest)
        # A controller would make this account, without which no Pod is accepted.
        self.call("POST", f"{RUNNERS}/serviceaccounts", {"metadata": {"name": "default"}})
        account = "/api/v1/namespaces/stablehand/serviceaccounts/stablehand"
        self.token = self.call("POST", f"{account}/token", {"spec": {}})["status"]["token"]
