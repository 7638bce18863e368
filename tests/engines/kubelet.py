"""Plays the scheduler and one node's kubelet: binds Pods, sets their status, serves their logs."""

import asyncio
import base64
import json
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from tests.engines.apiserver import RUNNERS
from tests.engines.network import server_tls
from tests.support.waiting import eventually

NODE = "/api/v1/nodes/node"


@dataclass
class Container:
    pod: str
    env: dict
    lines: list = field(default_factory=list)
    exit_code: int | None = None
    news: asyncio.Event = field(default_factory=asyncio.Event)

    def say(self, line):
        self.lines.append(f"{line}\n".encode())
        self.news.set()
        self.news.clear()


class Kubelet:
    """Set `run` to a coroutine function that plays each container, or `scheduling` to False."""

    def __init__(self, server):
        self.scheduling = True
        self.binding = True  # a Pod that is on no node has no log, and costs far less
        self.serving_logs = True
        self.run = None
        self.containers = {}  # by runner name
        self.pods = {}  # those that exist, by Pod name
        self.made = 0
        self.most_alive = 0
        self._server = server
        self._secrets = {}
        self._tasks = []

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/runner", self._logs)
        self._site = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._site.setup()
        tls = server_tls(self._server.tls_dir)
        await web.TCPSite(self._site, "127.0.0.1", 0, ssl_context=tls).start()
        connector = aiohttp.TCPConnector(ssl=self._server.tls, limit=8)
        self._http = aiohttp.ClientSession(
            self._server.url, connector=connector, headers=self._server.admin
        )
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._site.addresses[0][1]}},
        }
        await self._call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
        version = (await self._call("GET", f"{RUNNERS}/pods"))["metadata"]["resourceVersion"]
        self._spawn(self._watch("pods", version, self._meet_pod))
        self._spawn(self._watch("secrets", version, self._meet_secret))
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        outcomes = await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._call("DELETE", NODE)
        await self._http.close()
        await self._site.cleanup()
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def container(self, runner):
        return await eventually(lambda: self.containers.get(runner))

    async def exit(self, container, code, **more):
        container.exit_code = code
        container.news.set()
        phase = "Failed" if code else "Succeeded"
        await self.set_state(container.pod, phase, {"terminated": {"exitCode": code, **more}})

    async def set_state(self, pod, phase, state):
        status = {"name": "runner", "state": state, "image": "any", "imageID": "", "ready": False}
        await self.set_status(pod, phase=phase, containerStatuses=[status])

    async def set_status(self, pod, **status):
        await self._call("PATCH", f"{RUNNERS}/pods/{pod}/status", {"status": status})

    async def _admit(self, pod):
        name = pod["metadata"]["name"]
        if self.binding:
            binding = {"metadata": {"name": name}, "target": {"name": "node"}}
            await self._call("POST", f"{RUNNERS}/pods/{name}/binding", binding)
        secret = await eventually(lambda: self._secrets.get(name), 3600)
        values = {key: base64.b64decode(text).decode() for key, text in secret["data"].items()}
        env = {
            each["name"]: each.get("value") or values[each["valueFrom"]["secretKeyRef"]["key"]]
            for each in pod["spec"]["containers"][0]["env"]
        }
        container = Container(name, env)
        self.containers[pod["metadata"]["annotations"]["stablehand.runner"]] = container
        await self.set_state(name, "Running", {"running": {}})
        if self.run:
            await self.run(container)

    async def _watch(self, kind, version, meet):
        path = f"{RUNNERS}/{kind}?watch=true&resourceVersion={version}"
        async with self._http.get(path, timeout=aiohttp.ClientTimeout()) as response:
            async for line in response.content:
                event = json.loads(line)
                meet(event["type"], event["object"])

    def _meet_secret(self, _, secret):
        self._secrets[secret["metadata"]["name"]] = secret

    def _meet_pod(self, kind, pod):
        name = pod["metadata"]["name"]
        if kind == "DELETED":
            del self.pods[name]
            return
        self.pods[name] = pod
        if kind == "ADDED":
            self.made += 1
            phases = [each["status"]["phase"] for each in self.pods.values()]
            self.most_alive = max(self.most_alive, len(phases) - phases.count("Succeeded"))
            if self.scheduling:
                self._spawn(self._admit(pod))
        elif pod["metadata"].get("deletionGracePeriodSeconds"):
            self._spawn(self._call("DELETE", f"{RUNNERS}/pods/{name}", {"gracePeriodSeconds": 0}))

    async def _logs(self, request):
        if not self.serving_logs:
            raise web.HTTPServiceUnavailable
        container = next(c for c in self.containers.values() if c.pod == request.match_info["pod"])
        if request.query.get("follow") != "true":
            return web.Response(body=b"".join(container.lines))
        response = web.StreamResponse()
        await response.prepare(request)
        sent = 0
        while sent < len(container.lines) or container.exit_code is None:
            if sent == len(container.lines):
                await container.news.wait()
            else:
                await response.write(container.lines[sent])
                sent += 1
        return response

    def _spawn(self, work):
        self._tasks.append(asyncio.create_task(work))

    async def _call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind}
        async with self._http.request(method, path, json=body, headers=headers) as response:
            assert response.ok or response.status in (404, 409), await response.text()
            return await response.json() if response.ok else None
