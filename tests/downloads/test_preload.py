"""Real Node, started as the runner starts an action."""

import asyncio
import json

import pytest

from app.backends.downloads import TICKET_VARIABLE
from app.backends.downloads.listener import bind
from app.backends.process.user import run
from app.scaler.hosts.backend import BackendError
from tests.downloads.conftest import MB, SCRIPTS, sha256
from tests.support.needs import program
from tests.support.waiting import eventually


def got(reply):
    return reply.get("status"), reply.get("sha256")


@pytest.mark.parametrize(
    "call",
    [
        "get(url)",
        "get(new URL(url))",
        "get(url, {agent: new (require('http').Agent)({keepAlive: true}), timeout: 5000})",
        "get(url, {headers: {'User-Agent': 'actions/cache', Range: 'bytes=0-'}})",
    ],
)
async def test_an_action_is_served_from_disk_with_no_change(rig, call):
    url, data = rig.put(3 * MB)
    for runner in "ab":
        assert (await rig.node(call, url, runner))["sha256"] == sha256(data)
    assert [rig.downloaded(runner) for runner in "ab"] == [(0, len(data)), (len(data), 0)]


async def test_a_module_that_imports_get_is_served_too(rig):
    url, data = rig.put(MB)
    call = """import('node:http').then(({get}) => new Promise((done) => {
        get(url, (reply) => reply.resume().on('end', () => done(reply.complete)))}))"""
    assert await rig.node(call, url)
    assert rig.downloaded("a") == (0, len(data))


async def test_head_gives_the_size_and_fetches_nothing(rig):
    url, data = rig.put(MB)
    reply = await rig.node("get(url, {method: 'HEAD'})", url)
    assert (reply["headers"]["content-length"], reply["size"]) == (str(len(data)), 0)
    assert rig.origin.sent_bytes == 1


@pytest.mark.parametrize(
    "call",
    [
        "get(url, {headers: {Authorization: 'token x'}})",
        "get(url, {headers: {'X-JFrog-Art-Api': 'x'}})",
        "get(url, {auth: 'a:b'})",
        "get(url, {}, (request) => request.setHeader('Cookie', 'x'))",
    ],
)
async def test_a_request_with_credentials_goes_direct(rig, call):
    url, data = rig.put(MB)
    assert got(await rig.node(call, url)) == (200, sha256(data))
    assert (len(rig.origin.log), rig.instances()["a"].activity) == (1, None)


async def test_an_upload_goes_direct(rig):
    url, _ = rig.put(MB)
    reply = await rig.node("get(url, {method: 'PUT'}, (request) => request.write('x'))", url)
    assert (reply["status"], rig.instances()["a"].activity) == (405, None)


async def test_an_action_sees_the_origins_own_refusal_and_redirect(rig):
    url, _ = rig.put(MB)
    rig.origin.revoke(url)
    assert got(await rig.node("get(url)", url)) == (403, sha256(b"AuthenticationFailed"))
    rig.origin.redirect("/actions-cache/1", "/elsewhere")
    assert (await rig.node("get(url)", url))["headers"]["location"] == "/elsewhere"


@pytest.mark.parametrize("trouble", ["down", "gone", "no room", "no ticket"])
async def test_without_the_cache_an_action_goes_to_the_origin(rig, trouble):
    url, data = rig.put(3 * MB)
    rig.ticket("a")
    match trouble:
        case "down":
            await rig.cache.aclose()
        case "gone":
            await rig.cache.purge()
        case "no room":
            rig.configure(host={"cache_budget": "1MB"})
        case "no ticket":
            rig.runners["a"] = "{broken"
    assert got(await rig.node("get(url)", url)) == (200, sha256(data))


async def interrupted(rig, call, url, interruption):
    rig.origin.pause_after(2 * MB)
    action = asyncio.create_task(rig.node(call, url))
    await eventually(lambda: rig.cache.report().served.fetched_bytes > MB)
    await interruption()
    rig.origin.resume()
    return await action


@pytest.mark.parametrize(
    ("headers", "start", "ignores_ranges"),
    [("{}", 0, False), ("{}", 0, True), ("{'x-ms-range': 'bytes=77-'}", 77, False)],
)
async def test_a_restart_in_mid_download_is_finished_from_the_origin(
    rig, headers, start, ignores_ranges
):
    url, data = rig.put(6 * MB)
    reply = await interrupted(
        rig, f"get(url, {{headers: {headers}}})", url, lambda: switch(rig, ignores_ranges)
    )
    assert reply["sha256"] == sha256(data[start:])
    assert not rig.cache.caches()


async def switch(rig, ignores_ranges):
    rig.origin.ignores_ranges = ignores_ranges
    await rig.restart()


async def test_two_versions_of_a_file_are_never_joined(rig):
    async def replace_and_restart():
        rig.put(6 * MB, seed=1)
        await rig.restart()

    url, _ = rig.put(6 * MB)
    assert await interrupted(rig, "get(url)", url, replace_and_restart) == {"error": "ECONNRESET"}


async def test_a_disk_that_fills_in_mid_download_fails_no_action(rig, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    async def fill():
        monkeypatch.setattr("os.pwrite", full)

    url, data = rig.put(6 * MB)
    assert (await interrupted(rig, "get(url)", url, fill))["sha256"] == sha256(data)
    assert not rig.cache.caches()


async def test_a_cache_that_hangs_is_left_alone(rig):
    url, data = rig.put(MB)
    preload = rig.wrapped_node().parents[2] / "stablehand/preload.js"
    preload.write_text(preload.read_text().replace("SILENCE = 10000", "SILENCE = 200"))
    rig.ticket("a")
    await rig.cache.aclose()
    with bind(rig.cache.socket) as frozen:
        frozen.listen()
        replies = await rig.node("get(url).then(async (first) => [first, await get(url)])", url)
        assert list(map(got, replies)) == [(200, sha256(data))] * 2
        frozen.setblocking(False)
        frozen.accept()[0].close()
        with pytest.raises(BlockingIOError):
            frozen.accept()


async def test_an_actions_own_timeout_still_ends_a_download_from_a_silent_origin(rig):
    url, _ = rig.put(MB)
    rig.ticket("a")
    await rig.cache.aclose()
    rig.origin.pause_after(10)
    call = "get(url, {}, (request) => request.setTimeout(200, () => request.destroy()))"
    assert await rig.node(call, url) == {"error": "ECONNRESET"}


@pytest.mark.parametrize("shell", [["dash"], ["bash"], ["busybox", "sh"]], ids=str)
async def test_an_action_has_its_inputs_and_its_children_are_untouched(rig, shell):
    given = {
        "INPUT_RESTORE-KEYS": "a=1\né'\"$x",
        "INPUT_EMPTY-ONE": "",
        "NODE_OPTIONS": "--no-warnings",
    }
    call = """({env: process.env, flags: process.execArgv.slice(0, 1),
        child: String(require('child_process').execFileSync(process.execPath, ['-p',
            'http.request.toString().includes("cachedUrl")']))})"""
    found = await rig.node(call, shell=[program(shell[0]), *shell[1:]], **given)
    assert given.items() <= found["env"].items()
    assert (found["flags"], found["child"]) == (["-e"], "false\n")


async def test_restores_that_go_past_the_cache_are_a_problem_until_one_is_served(rig):
    url, _ = rig.put(MB)
    done = ".then(() => new Promise((done) => {"
    done += "process.stdout.write('Cache restored successfully\\n'); setTimeout(done, 50, 1)}))"
    for _ in range(3):
        assert not rig.cache.problems()
        await rig.node(f"fetch(url).then((reply) => reply.arrayBuffer()){done}", url)
    await eventually(
        lambda: [each.topic for each in rig.cache.problems()] == ["downloads-bypassed"]
    )
    await rig.node(f"get(url){done}", url)
    await eventually(lambda: not rig.cache.problems())


# `own(answer)` resolves to the URL of a server in the action, which the preload takes for cached.
OWN_SERVER = """((answer) => new Promise((resolve) => {
    const server = require('http').createServer(answer).unref().listen(0, '127.0.0.1', () => {
        resolve(`http://127.0.0.1:${server.address().port}/file`)})}))"""


def admit_any_port(rig):
    ticket = json.loads(rig.ticket("a")) | {"origins": [r"http://127\.0\.0\.1:"]}
    rig.runners["a"] = json.dumps(ticket)


@pytest.mark.parametrize("ending", ["destroy", "resetAndDestroy"])
async def test_a_chunked_reply_that_breaks_off_does_not_look_whole(rig, ending):
    admit_any_port(rig)
    call = f"""(async () => {{
        let socket;
        const url = await {OWN_SERVER}((_, reply) => {{ socket = reply.socket; reply.write('a') }});
        return new Promise((done) => require('http').get(url, (reply) => {{
            reply.on('data', () => socket.{ending}());
            reply.on('end', () => done('whole')).on('error', (error) => done(error.code));
        }}).on('error', () => {{}}));
    }})()"""
    assert await rig.node(call) == "ECONNRESET"


async def test_ending_the_socket_ends_a_stalled_download_as_the_toolkit_expects(rig):
    url, _ = rig.put(MB)
    rig.ticket("a")
    await rig.cache.aclose()
    rig.origin.pause_after(10)
    call = "get(url, {}, (request) => request.setTimeout(200, () => request.socket.end()))"
    async with asyncio.timeout(20):
        assert await rig.node(call, url) == {"error": "ECONNRESET"}


async def test_downloads_that_the_cache_declines_share_the_actions_connection(rig):
    admit_any_port(rig)
    call = f"""(async () => {{
        const sockets = new Set(), agent = new (require('http').Agent)({{keepAlive: true}});
        const answer = (_, reply) => {{ sockets.add(reply.socket); reply.end('a') }};
        const url = await {OWN_SERVER}(answer);
        for (const _ of 'abc') await get(url, {{agent}});
        agent.destroy();
        return sockets.size;
    }})()"""
    assert await rig.node(call) == 1


@pytest.mark.parametrize(
    "call",
    [
        "get(url, {headers: {Host: 'another.example'}})",
        "get(url, {agent: new (require('http').Agent)({cert: 'x', key: 'y'})})",
    ],
)
async def test_a_request_that_the_cache_could_not_repeat_goes_direct(rig, call):
    url, data = rig.put(MB)
    assert got(await rig.node(call, url)) == (200, sha256(data))
    assert (len(rig.origin.log), rig.instances()["a"].activity) == (1, None)


async def test_a_child_of_a_worker_thread_is_untouched(rig):
    (child := rig.folder / "child.js").write_text(
        "process.send(require('http').request.toString().includes('cachedUrl'))"
    )
    (worker := rig.folder / "worker.js").write_text(
        f"""require('child_process').fork('{child}')
            .on('message', (found) => require('worker_threads').parentPort.postMessage(found))"""
    )
    (action := rig.folder / "action.js").write_text(
        f"new (require('worker_threads').Worker)('{worker}').on('message', console.log)"
    )
    (ticket := rig.folder / "ticket").write_text(rig.ticket("a"))
    command, env = [str(rig.wrapped_node()), str(action)], {TICKET_VARIABLE: str(ticket)}
    assert (await run(command, env=env, timeout=10)).strip() == "false"


@pytest.mark.parametrize("shell", [["dash"], ["bash", "--posix"]], ids=str)
async def test_variables_that_a_shell_sets_for_itself_keep_their_values(rig, shell):
    given = {"SHELLOPTS": "pipefail", "IFS": ",", "PWD": "/elsewhere"}
    found = await rig.node("process.env", shell=[program(shell[0]), *shell[1:]], **given)
    assert {name: found.get(name) for name in given} == given


def unable_to_write(*command):
    return [*command[:1], "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "-", *command]


async def test_an_action_starts_when_bash_has_no_room_for_a_temporary_file(rig):
    shell = unable_to_write(program("bash"), "--posix")
    assert (
        await rig.node("process.env['A-B'].length", shell=shell, **{"A-B": "x" * 50_000}) == 50_000
    )


async def test_wrapping_again_on_a_full_disk_leaves_the_preload_whole(rig):
    wrap = unable_to_write("sh", SCRIPTS / "wrap.sh", rig.wrapped_node().parents[2])
    with pytest.raises(BackendError):
        await run(list(map(str, wrap)))
    url, data = rig.put(MB)
    await rig.node("get(url)", url)
    assert rig.downloaded("a") == (0, len(data))
