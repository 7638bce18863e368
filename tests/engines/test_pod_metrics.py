"""The tests' API server has no metrics API, so a relay answers for one."""

import contextlib

import aiohttp
from aiohttp import web

from app.backends.container.kubernetes import metrics
from app.model.instance import Activity, Phase
from app.model.samples import sample_between
from tests.backends.engines import ON_KUBERNETES
from tests.engines.apiserver import NAMESPACE
from tests.engines.network import server_tls
from tests.engines.watching import reaches
from tests.support.waiting import eventually

pytestmark = ON_KUBERNETES


def sample(pod, second, *usage):
    containers = [{"usage": {"cpu": cpu, "memory": memory}} for cpu, memory in usage]
    timing = {"timestamp": f"2026-01-02T03:04:{second}Z", "window": "10.5s"}
    return {"metadata": {"name": pod}, "containers": containers, **timing}


async def test_a_pods_containers_are_added_up_over_time(kubernetes, monkeypatch, tmp_path):
    async def shows(activity):
        return (await reaches(backend, "a", Phase.WORKING)).activity == activity

    async def answer(request):
        asked.append(request.path)
        return web.json_response({"items": samples})

    monkeypatch.setattr(metrics, "INTERVAL", 0)
    samples, asked = [], []
    async with with_metrics_api(kubernetes.server, answer) as url:
        kubernetes.configure(kubeconfig=kubernetes.server.write_kubeconfig(tmp_path / "k", url))
        async with kubernetes.backend() as backend:
            await backend.start(kubernetes.spec("a"))
            await kubernetes.listen("a")
            await reaches(backend, "a", Phase.LISTENING)
            assert asked == []
            await kubernetes.take_job("a")
            pod = kubernetes.kubelet.containers["a"].pod
            samples[:] = [sample(pod, 10, ("500m", "1048576Ki"), ("500000000n", "1Gi"))]
            await eventually(lambda: shows(Activity(9.0, 2**31, 2**31)))
            first = (await reaches(backend, "a", Phase.WORKING)).activity
            samples[:] = [sample(pod, 25, ("2", "100M"))]
            await eventually(lambda: shows(Activity(39.0, 10**8, 2**31)))
            second = (await reaches(backend, "a", Phase.WORKING)).activity
            assert sample_between(first, second, 0) == (0, 2, 10**8)
            await kubernetes.exit("a", 0)
            assert (await reaches(backend, "a", Phase.EXITED)).activity.cpu_s == 39.0
    assert set(asked) == {f"/apis/metrics.k8s.io/v1beta1/namespaces/{NAMESPACE}/pods"}


@contextlib.asynccontextmanager
async def with_metrics_api(server, answer):
    async def serve(request):
        if "metrics.k8s.io" in request.path:
            return await answer(request)
        query = {"headers": request.headers, "data": await request.read(), "ssl": server.tls}
        async with http.request(request.method, server.url + request.path_qs, **query) as reply:
            response = web.StreamResponse(status=reply.status)
            response.content_type = reply.content_type
            await response.prepare(request)
            async for piece in reply.content.iter_any():
                await response.write(piece)
            return response

    site = web.ServerRunner(web.Server(serve, handler_cancellation=True), shutdown_timeout=0.1)
    await site.setup()
    await web.TCPSite(site, "127.0.0.1", 0, ssl_context=server_tls(server.tls_dir)).start()
    async with aiohttp.ClientSession() as http:
        yield f"https://127.0.0.1:{site.addresses[0][1]}"
        await site.cleanup()
