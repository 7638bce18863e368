"""The archives of public actions, which the runner copies instead of downloading them."""

import io
import tarfile

import pytest

from app.simulator.blobs import BlobStore
from tests.downloads.conftest import content
from tests.support.waiting import eventually

SHA, OTHER = "a" * 40, "b" * 40


def archive(sha=SHA, tops=("top",)):
    packed = io.BytesIO()
    options = {"format": tarfile.PAX_FORMAT, "pax_headers": {"comment": sha}}
    with tarfile.open(fileobj=packed, mode="w:gz", **options) as tar:
        for top in tops:
            member = tarfile.TarInfo(f"{top}/action.yml")
            member.size = 50_000
            tar.addfile(member, io.BytesIO(content(member.size)))
    return packed.getvalue()


def log_of(*names):
    line = "[INFO ActionManager] Check if action archive '{}' already exists in cache directory\n"
    return "".join(map(line.format, names))


async def kept_after(rig, *names):
    """Archives are fetched in turn, so a good one at the end shows that the others are done."""
    rig.configure(github={"url": rig.origin.url})
    rig.origin.put(f"/last/one/archive/{OTHER}.tar.gz", archive(OTHER), public=True)
    rig.cache.learn_actions(log_of(*names, f"last/one@{OTHER}"))
    await eventually(lambda: any("last/one" in cache.key for cache in rig.cache.caches()))
    return [cache for cache in rig.cache.caches() if "last/one" not in cache.key]


async def test_a_public_action_is_kept_where_the_runner_looks_and_fetched_once(rig):
    rig.origin.put("/codeload", data := archive(), public=True)
    rig.origin.redirect(f"/actions/Cache/archive/{SHA}.tar.gz", "/codeload")
    (cache,) = await kept_after(rig, *[f"actions/Cache@{SHA}"] * 2)
    path = rig.cache.archives / f"actions_Cache/{SHA}.tar.gz"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (data, 0o644)
    assert (cache.key, cache.contents, cache.size) == (f"actions/Cache@{SHA}", "action", len(data))
    assert [each.path for each in rig.origin.log].count("/codeload") == 1
    await rig.restart()
    await rig.cache.clear([cache.name], kept=None)
    assert not path.parent.exists()


@pytest.mark.parametrize(
    "data",
    [archive(OTHER), archive(tops="ab"), archive()[:-4], archive()[:-8] + b"0" * 8, b"<html>"],
    ids=["another commit", "two folders", "cut short", "bad checksum", "no archive"],
)
async def test_an_archive_that_would_fail_or_mislead_a_job_is_not_kept(rig, data):
    rig.origin.put(f"/a/b/archive/{SHA}.tar.gz", data, public=True)
    assert await kept_after(rig, f"a/b@{SHA}") == []
    assert not list(rig.folder.glob("cache/drafts/*"))


async def test_a_private_action_and_a_redirect_elsewhere_are_not_fetched(rig):
    async with BlobStore() as elsewhere:
        rig.origin.put(f"/a/private/archive/{SHA}.tar.gz", archive())
        rig.origin.redirect(f"/a/moved/archive/{SHA}.tar.gz", f"{elsewhere.url}/x")
        assert await kept_after(rig, f"a/private@{SHA}", f"a/moved@{SHA}") == []
        assert not elsewhere.log


async def test_a_log_names_only_a_commit_of_a_repo(rig):
    await kept_after(rig, f"a_b/c@{SHA}", f"a/..@{SHA}", "a/b@main", f"a/b/c@{SHA}")
    assert len(rig.origin.log) == 1


async def test_a_disk_that_refuses_an_archives_draft_does_not_stop_the_cache(rig, monkeypatch):
    def full_once(*_):
        monkeypatch.undo()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("app.backends.downloads.store.Draft", full_once)
    rig.origin.put(f"/a/b/archive/{SHA}.tar.gz", archive(), public=True)
    assert await kept_after(rig, f"a/b@{SHA}") == []


async def test_no_download_is_evicted_for_a_private_action(rig):
    rig.configure(host={"cache_budget": "4MiB"}, github={"url": rig.origin.url})
    await rig.get(rig.put(4_000_000)[0])
    kept = await rig.kept(1)
    rig.cache.learn_actions(log_of(f"a/private@{SHA}", f"a/next@{SHA}"))
    await eventually(lambda: any("a/next" in each.path for each in rig.origin.log))
    assert rig.cache.caches() == kept
