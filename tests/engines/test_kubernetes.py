import asyncio
import json
import re
import ssl
import time
import tomllib
from dataclasses import replace

import pytest

from app.backends.container.kubernetes import backend as backend_module
from app.backends.container.kubernetes import cluster, watch
from app.model.instance import Ending, Instance, Phase
from app.model.spec import Build
from app.network import Network
from app.scaler.hosts.backend import BackendError
from app.settings import Settings
from tests.backends.engines import ON_KUBERNETES
from tests.engines.apiserver import DEPLOY, NAMESPACE, RUNNERS, collection_of, shipped
from tests.engines.network import Relay, make_certificate, server_tls
from tests.engines.watching import failure, reaches, reported
from tests.settings.company import tinyproxy
from tests.support.waiting import eventually

pytestmark = ON_KUBERNETES


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(backend_module, "TRY_AGAIN_AFTER", 0.1)
    monkeypatch.setattr(watch, "RETRY_AFTER", 0.1)
    monkeypatch.setattr(cluster, "SIGN_IN_PAUSE", 0)


@pytest.fixture
async def backend(kubernetes):
    async with kubernetes.backend() as entered:
        await entered.prepare(kubernetes.release)
        yield entered


def test_the_shipped_manifests_pass_a_server_side_dry_run(api_server):
    query = "dryRun=All&fieldValidation=Strict"
    for manifest in shipped("stablehand.yaml"):
        made = api_server.call("POST", f"{collection_of(manifest)}?{query}", manifest)
        assert made["kind"] == manifest["kind"]
    for manifest in shipped("runners.yaml"):  # which are in use already
        path = f"{collection_of(manifest)}/{manifest['metadata']['name']}?{query}"
        assert api_server.call("PATCH", path, manifest)["kind"] == manifest["kind"]


def test_the_shipped_config_loads():
    config = tomllib.loads(shipped("stablehand.yaml")[0]["data"]["config.toml"])
    assert Settings.model_validate(config).hosts["cluster"].namespace == NAMESPACE


async def test_the_default_pod_has_no_token_and_shows_no_secret(kubernetes, backend):
    await backend.start(kubernetes.spec("Build_X-1", PASSWORD="hunter2 $(HOME)"))
    [pod], [secret] = kubernetes.server.items("pods"), kubernetes.server.items("secrets")
    [runner], [volume] = pod["spec"]["containers"], pod["spec"]["volumes"]

    assert not re.search("jit-of|hunter2", json.dumps(pod))
    assert [owner["uid"] for owner in secret["metadata"]["ownerReferences"]] == [
        pod["metadata"]["uid"]
    ]
    assert runner["image"] == "ghcr.io/actions/actions-runner:2.336.0"
    assert runner["command"] == ["/home/runner/bin/Runner.Listener", "run"]
    assert pod["spec"]["shareProcessNamespace"]
    assert runner["volumeMounts"] == [
        {"name": volume["name"], "mountPath": "/opt/stablehand", "readOnly": True}
    ]
    mounted = {item["key"] for item in volume["secret"]["items"]}
    assert "file.guard.sh" in mounted
    assert mounted == {key for key in secret["data"] if key.endswith(".sh")}

    env = (await kubernetes.kubelet.container("Build_X-1")).env
    assert env["ACTIONS_RUNNER_INPUT_JITCONFIG"] == "jit-of-Build_X-1"
    assert env["PASSWORD"] == "hunter2 $(HOME)"


async def test_a_template_shapes_the_pod_but_cannot_drop_the_guard(kubernetes, backend, tmp_path):
    template = """
        metadata: {name: mine, labels: {team: web}}
        spec:
          restartPolicy: Always
          nodeSelector: {disk: ssd}
          containers:
            - name: runner
              image: example.com/runner:1
              command: [/home/runner/run.sh]
              env: [{name: ACTIONS_RUNNER_HOOK_JOB_STARTED, value: x}, {name: A, value: b}]
    """
    (tmp_path / "pod.yaml").write_text(template, "utf-8-sig", newline="\r\n")
    kubernetes.configure(pod_template_file=tmp_path / "pod.yaml", arch="ARM64")
    await backend.start(kubernetes.spec("a"))

    [pod] = kubernetes.server.items("pods")
    assert pod["metadata"]["labels"]["team"] == "web"
    assert pod["spec"]["restartPolicy"] == "Never"
    assert set(pod["spec"]["nodeSelector"].values()) == {"ssd", "linux", "arm64"}
    assert pod["spec"]["containers"][0]["image"] == "example.com/runner:1"
    env = (await kubernetes.kubelet.container("a")).env
    assert (env["A"], env["ACTIONS_RUNNER_HOOK_JOB_STARTED"]) == ("b", "/opt/stablehand/guard.sh")
    assert env["STABLEHAND_NEXT_JOB_STARTED"] == "x"


async def test_a_pools_image_and_size_are_the_pods(kubernetes, backend):
    build = Build(image="example.com/small:1", cpus=0.5, memory=2**30, gpus=2)
    await backend.start(replace(kubernetes.spec("a"), build=build))
    [runner] = kubernetes.server.items("pods")[0]["spec"]["containers"]
    amounts = {"cpu": "500m", "memory": "1073741824", "nvidia.com/gpu": "2"}
    assert runner["image"] == build.image
    assert runner["resources"] == {"limits": amounts, "requests": amounts}


async def test_the_guards_refusal_is_read_from_the_pods_status(kubernetes, backend):
    await backend.start(kubernetes.spec("a"))
    container = await kubernetes.kubelet.container("a")
    [runner] = kubernetes.server.items("pods")[0]["spec"]["containers"]
    assert container.env["STABLEHAND_GUARD_REFUSAL"] == runner["terminationMessagePath"]
    await kubernetes.kubelet.exit(container, 0, reason="Completed", message="it is a fork\n")
    assert (await reaches(backend, "a", Phase.EXITED)).activity.refusal == "it is a fork"


async def test_a_debug_log_shows_no_secret(kubernetes, backend, caplog):
    caplog.set_level("DEBUG")
    await backend.start(kubernetes.spec("a"))
    [secret] = kubernetes.server.items("secrets")
    assert secret["data"]["ACTIONS_RUNNER_INPUT_JITCONFIG"] not in caplog.text


async def test_the_kubeconfigs_proxy_is_used(kubernetes, tmp_path):
    server = kubernetes.server
    async with tinyproxy(tmp_path) as proxy:
        file = server.write_kubeconfig(tmp_path / "k", more={"proxy-url": proxy.url})
        kubernetes.configure(kubeconfig=file)
        async with kubernetes.backend() as backend:
            assert await backend.instances() == []
        assert proxy.requests[0].split()[:2] == ["CONNECT", f"127.0.0.1:{server.port}"]


async def test_a_client_certificate_and_a_server_name_are_used(kubernetes, tmp_path):
    server, folder = kubernetes.server, make_certificate(tmp_path / "tls", "DNS:cluster.test")
    user = {
        "token": server.token,
        "client-certificate": "tls/cert.pem",
        "client-key": "tls/key.pem",
    }

    def connect():
        return asyncio.open_connection("127.0.0.1", server.port, ssl=server.tls)

    async with Relay(server_tls(folder, ssl.CERT_REQUIRED), connect) as relay:
        named = {"certificate-authority": "tls/ca.pem", "tls-server-name": "cluster.test"}
        kubernetes.configure(
            kubeconfig=server.write_kubeconfig(tmp_path / "k", relay.url, user, named)
        )
        async with kubernetes.backend() as backend:
            assert await backend.instances() == []


async def test_a_bad_template_blocks_the_host_until_it_is_mended(kubernetes, backend, tmp_path):
    file = tmp_path / "pod.yaml"
    kubernetes.configure(pod_template_file=file)
    assert "No such file" in (await backend.report()).blocked  # before any launch
    with pytest.raises(BackendError, match="No such file"):
        await backend.start(kubernetes.spec("a"))
    for text, words in {
        "spec: [": "line 1",
        "just words": "is not a Pod",
        "spec: {containers: [{name: main}]}": "a container named `runner`",
        "spec: {containers: [{name: runner, resource: {}}]}": "unknown field",
        (DEPLOY / "pod-template.yaml").read_text(): "violates PodSecurity",
    }.items():
        file.write_text(text)
        await reported(backend, lambda report, words=words: words in report.blocked)
    file.write_text("---\nspec: {containers: [{name: runner}]}\n---\n")
    await reported(backend, lambda report: report.blocked is None)
    assert kubernetes.server.items("pods") == []


async def test_the_shipped_template_is_accepted_where_privilege_is_allowed(kubernetes, backend):
    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        kubernetes.server.call("PATCH", RUNNERS, {"metadata": {"labels": labels}})

    kubernetes.configure(pod_template_file=DEPLOY / "pod-template.yaml")
    await failure(lambda: backend.start(kubernetes.spec("a")))
    enforce("privileged")
    try:
        await reported(backend, lambda report: report.blocked is None)
        company = Network("http://me:hunter2@proxy.test:3128", ca="The company's CA")
        async with kubernetes.backend_behind(company) as behind:
            await behind.prepare(kubernetes.release)
            await behind.start(kubernetes.spec("b"))
        [pod], [secret] = kubernetes.server.items("pods"), kubernetes.server.items("secrets")
    finally:
        kubernetes.server.clear()
        enforce("baseline")

    (externals, dind), [runner] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    assert externals["image"] == runner["image"] == "ghcr.io/actions/actions-runner:2.336.0"
    for container in (dind, runner):
        assert {"HTTPS_PROXY", "SSL_CERT_FILE"} <= {each["name"] for each in container["env"]}
        assert "/opt/stablehand" in {each["mountPath"] for each in container["volumeMounts"]}
    assert "file.ca.pem" in secret["data"]
    assert "hunter2" not in json.dumps(pod)


async def test_a_pod_that_cannot_start_blocks_the_host_in_the_clusters_words(kubernetes, backend):
    kubelet = kubernetes.kubelet
    kubelet.scheduling = False
    await backend.start(kubernetes.spec("a"))
    [pod] = kubernetes.server.items("pods")
    name = pod["metadata"]["name"]

    words = "0/3 nodes are available: 3 Insufficient cpu."
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    await kubelet.set_status(name, conditions=[{**condition, "message": words}])
    await reported(backend, lambda report: report.blocked == f"Unschedulable: {words}")
    assert await backend.instances() == [
        Instance("a", Phase.STARTING, problem=f"Unschedulable: {words}")
    ]

    await kubelet.set_status(name, conditions=[{"type": "PodScheduled", "status": "True"}])
    await reported(backend, lambda report: report.blocked is None)
    waiting = {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "x"'}
    await kubelet.set_state(name, "Pending", {"waiting": waiting})
    await reported(backend, lambda r: r.blocked == 'ImagePullBackOff: Back-off pulling image "x"')

    await backend.stop("a")
    assert (await backend.report()).blocked is None


@pytest.mark.parametrize("kind", ["pods", "secrets"])
async def test_an_exceeded_quota_blocks_the_host_until_there_is_room(kubernetes, backend, kind):
    def use(count):
        status = {"hard": {kind: "1"}, "used": {kind: str(count)}}
        server.call("PATCH", f"{RUNNERS}/resourcequotas/ci/status", {"status": status})

    async def refusal():
        try:
            await backend.start(kubernetes.spec("a"))
        except BackendError as error:
            return "exceeded quota: ci" in str(error)
        await backend.stop("a")  # the server had not yet heard of the quota
        return False

    server, kubernetes.kubelet.scheduling = kubernetes.server, False
    quota = {"metadata": {"name": "ci"}, "spec": {"hard": {kind: "1"}}}
    server.call("POST", f"{RUNNERS}/resourcequotas", quota)
    use(1)
    await eventually(refusal)
    assert "exceeded quota: ci" in (await backend.report()).blocked
    assert await kubernetes.traces("a") == []

    use(0)
    await reported(backend, lambda report: report.blocked is None)
    await backend.start(kubernetes.spec("b"))


async def quota_on_limits(kubernetes):
    """Returns once the server enforces it."""

    def is_enforced():
        pod = {"metadata": {"name": "x"}, "spec": {"containers": [{"name": "x", "image": "x"}]}}
        try:
            kubernetes.server.call("POST", f"{RUNNERS}/pods?dryRun=All", pod)
        except AssertionError as refusal:
            return "must specify" in str(refusal)

    hard = {f"{kind}.cpu": "100" for kind in ("requests", "limits")}
    hard |= {f"{kind}.memory": "100Gi" for kind in ("requests", "limits")}
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    quota = {"metadata": {"name": "ci"}, "spec": {"hard": hard}}
    kubernetes.server.call("POST", f"{RUNNERS}/resourcequotas", quota)
    kubernetes.server.call("PATCH", f"{RUNNERS}/resourcequotas/ci/status", {"status": status})
    kubernetes.kubelet.scheduling = False
    await eventually(is_enforced)


@pytest.mark.parametrize("has_sidecar", [False, True])
async def test_a_quota_on_limits_admits_a_pool_that_has_a_size(
    kubernetes, backend, tmp_path, has_sidecar
):
    if has_sidecar:
        template, file = (DEPLOY / "pod-template.yaml").read_text(), tmp_path / "pod.yaml"
        file.write_text(template.replace("privileged: true", "privileged: false"))
        kubernetes.configure(pod_template_file=file)
    await quota_on_limits(kubernetes)
    kubernetes.pools = {"unsized": {"labels": ["a"]}}
    kubernetes.configure()
    assert "must specify limits.cpu for: runner;" in (await backend.report()).blocked

    kubernetes.pools["sized"] = {"labels": ["b"], "cpus": 2, "memory": "1GB"}
    kubernetes.configure()
    await asyncio.sleep(backend_module.TRY_AGAIN_AFTER)
    assert (await backend.report()).blocked is None


async def test_launches_that_race_for_a_quota_all_start(kubernetes, backend):
    """The server answers 409 to a create whose update of the quota loses to another writer's."""

    def keep_writing():
        until = time.monotonic() + 1.5
        while time.monotonic() < until:
            change = {"metadata": {"annotations": {"at": str(time.time())}}}
            kubernetes.server.call("PATCH", f"{RUNNERS}/resourcequotas/ci", change)

    await quota_on_limits(kubernetes)
    build = Build(cpus=1, memory=10**9)
    specs = [replace(kubernetes.spec(f"r{number}"), build=build) for number in range(16)]
    writers = [asyncio.to_thread(keep_writing) for _ in range(3)]
    outcomes = await asyncio.gather(*writers, *map(backend.start, specs), return_exceptions=True)
    assert not any(outcomes)
    assert len(kubernetes.server.items("secrets")) == 16


async def test_a_pod_left_without_its_secret_is_found_and_removed(kubernetes, backend):
    kubernetes.kubelet.scheduling = False
    for name in "ab":
        await backend.start(kubernetes.spec(name))
    first = kubernetes.server.items("secrets")[0]["metadata"]["name"]
    kubernetes.server.call("DELETE", f"{RUNNERS}/secrets/{first}")

    async with kubernetes.backend() as restarted:
        phases = {each.name: each.phase for each in await restarted.instances()}
        assert phases == {"a": Phase.EXITED, "b": Phase.STARTING}
        await restarted.stop("a")
    assert await kubernetes.traces("a") == []


async def test_a_running_pod_whose_log_cannot_be_read_counts_as_listening(kubernetes, backend):
    kubernetes.kubelet.serving_logs = False
    await backend.start(kubernetes.spec("a"))
    await reaches(backend, "a", Phase.LISTENING)
    await kubernetes.exit("a", 0)
    assert await reaches(backend, "a", Phase.EXITED) == Instance("a", Phase.EXITED, True, 0)


async def test_an_evicted_pod_and_a_runner_beside_a_live_sidecar_have_exited(kubernetes, backend):
    kubelet, pods = kubernetes.kubelet, {}
    for name in "ab":
        await backend.start(kubernetes.spec(name))
        await kubernetes.listen(name)
        await reaches(backend, name, Phase.LISTENING)
        pods[name] = kubelet.containers[name].pod
    await kubelet.set_status(pods["a"], phase="Failed", reason="Evicted", message="Low on disk.")
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}, "running": None}
    await kubelet.set_state(pods["b"], "Running", killed)

    evicted, out_of_memory = [await reaches(backend, name, Phase.EXITED) for name in "ab"]
    assert (evicted.exit_code, evicted.output.splitlines()[-1]) == (None, "Evicted: Low on disk.")
    assert (out_of_memory.exit_code, out_of_memory.output.splitlines()[-1]) == (137, "OOMKilled")
    assert (evicted.ending, out_of_memory.ending) == (Ending.DISK_FULL, Ending.OUT_OF_MEMORY)
    assert out_of_memory.activity.out_of_memory


async def test_the_watch_outlasts_an_outage_and_an_expired_version(kubernetes, tmp_path):
    server, expired = kubernetes.server, []

    def expire_once(request):
        if b"watch=true" not in request.lower() or expired:
            return request
        expired.append(request)
        return re.sub(rb"resourceVersion=\d+", b"resourceVersion=1", request)

    def connect():
        return asyncio.open_connection("127.0.0.1", server.port, ssl=server.tls)

    async with Relay(server_tls(server.tls_dir), connect) as relay:
        relay.edit = expire_once
        kubernetes.configure(kubeconfig=server.write_kubeconfig(tmp_path / "relayed", relay.url))
        async with kubernetes.backend() as backend:
            await eventually(lambda: expired)
            await backend.start(kubernetes.spec("a"))
            await kubernetes.listen("a")
            await reaches(backend, "a", Phase.LISTENING)

            relay.up = False
            relay.cut()
            assert "unreachable" in await failure(backend.report)
            assert "unreachable" in await failure(backend.instances)
            await kubernetes.exit("a", 3)
            relay.up = True
            assert (await reaches(backend, "a", Phase.EXITED)).exit_code == 3


async def test_a_credential_plug_in_is_asked_again_when_its_token_runs_out(kubernetes, tmp_path):
    version = "client.authentication.k8s.io/v1"
    for name, token in (("stale", "run-out"), ("fresh", kubernetes.server.token)):
        reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        (tmp_path / name).write_text(json.dumps(reply))
    script = f"cd {tmp_path}; cat stale; cp fresh stale"
    user = {"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script]}}
    kubernetes.configure(kubeconfig=kubernetes.server.write_kubeconfig(tmp_path / "k", user=user))
    async with kubernetes.backend() as backend:
        assert await backend.instances() == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "does not exist"),
        ("", "cannot use"),
        ("token: 'hunter2", "cannot use"),
        ("a: 1", "current-context"),
    ],
)
async def test_a_bad_kubeconfig_is_named_and_not_quoted(kubernetes, tmp_path, content, words):
    if content is not None:
        (tmp_path / "bad").write_text(content)
    kubernetes.configure(kubeconfig=tmp_path / "bad")
    async with kubernetes.backend() as backend:
        message = await failure(backend.report)
    assert words in message
    assert str(tmp_path / "bad") in message
    assert "hunter2" not in message
