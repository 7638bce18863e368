"""Which job ends when memory runs out, and what the kernel's files say of a cgroup."""

from pathlib import Path

import pytest

from app.backends.machine import cgroups
from app.backends.machine.victim import (
    MACHINE,
    VICTIM_SCORE,
    Candidate,
    choose_victim,
    oom_score_adj,
)

MB = 10**6
V1_MOUNTS = """\
30 25 0:26 / /sys/fs/cgroup/unified rw,relatime shared:5 - cgroup2 cgroup2 rw
34 25 0:30 / /sys/fs/cgroup/cpu,cpuacct rw,relatime shared:9 - cgroup cgroup rw,cpu,cpuacct
35 25 0:31 /docker/ab /sys/fs/cgroup/my\\040memory ro,relatime - cgroup cgroup rw,memory
"""
V2_MOUNTS = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def job(name, used, size, *scopes):
    return Candidate(name, (used - size) * MB, (MACHINE, *scopes))


@pytest.mark.parametrize(
    ("jobs", "short", "victim"),
    [
        ([job("large", 900, 1200), job("greedy", 400, 300)], MACHINE, "greedy"),
        ([job("tripled", 300, 100), job("furthest", 1500, 1200)], MACHINE, "furthest"),
        ([job("full", 1200, 1200), job("small", 10, 300)], MACHINE, None),
        ([job("inside", 400, 300, "/ci"), job("outside", 9000, 300)], "/ci", "inside"),
        ([job("inside", 200, 300, "/ci"), job("outside", 9000, 300)], "/ci", None),
        ([job("greedy", 9000, 300)], None, None),
    ],
)
def test_the_victim_is_furthest_over_its_size_where_memory_ran_out(jobs, short, victim):
    for order in (jobs, jobs[::-1]):
        chosen = choose_victim(order, [short] if short else [])
        assert (chosen and chosen.runner) == victim


@pytest.mark.parametrize("size", [1, 300, 1200, 1990])
def test_the_kernel_prefers_any_process_of_the_victim_to_one_within_its_size(size):
    def badness(used, score):
        return used + score * 2000 / 1000

    assert badness(size - 1, oom_score_adj(size * MB, 2000 * MB)) < badness(1, VICTIM_SCORE)


@pytest.mark.parametrize(
    ("membership", "mounts", "controller", "folders"),
    [
        ("0::/a.slice/b.service\n", V2_MOUNTS, "memory", ["a.slice/b.service", "a.slice", ""]),
        ("0::/\n", V2_MOUNTS, "cpu", [""]),
        ("0::/../../elsewhere\n", V2_MOUNTS, "memory", []),
        ("3:cpu,cpuacct:/ci\n0::/x\n", V1_MOUNTS, "cpu", ["cpu,cpuacct/ci", "cpu,cpuacct"]),
        ("4:memory:/docker/ab\n0::/x\n", V1_MOUNTS, "memory", ["my memory"]),
        ("4:memory:/docker/other\n0::/x\n", V1_MOUNTS, "memory", []),
        ("", "", "memory", []),
    ],
)
def test_a_cgroup_is_found_with_its_visible_ancestors(membership, mounts, controller, folders):
    expected = [Path("/sys/fs/cgroup", folder) for folder in folders]
    assert cgroups.find_cgroups(membership, mounts, controller) == expected


V1 = {
    "memory.limit_in_bytes": "2000\n",
    "memory.memsw.limit_in_bytes": "2500\n",
    "memory.stat": "rss 1\nshmem 1\ntotal_cache 900\ntotal_rss 70\ntotal_shmem 30\ntotal_swap 9\n",
    "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
    "cpu.cfs_quota_us": "150000\n",
    "cpu.cfs_period_us": "100000\n",
}
V2 = {
    "memory.max": "3000\n",
    "memory.high": "2000\n",
    "memory.swap.max": "500\n",
    "memory.swap.current": "9\n",
    "memory.stat": "anon 60\nfile 900\nshmem 30\npagetables 10\nslab_reclaimable 400\n",
    "memory.events": "low 0\nhigh 7\nmax 3\noom 1\noom_kill 2\n",
    "cpu.max": "150000 100000\n",
}
UNLIMITED = {
    "memory.max": "max\n",
    "memory.limit_in_bytes": "9223372036854771712\n",
    "cpu.max": "max 100000\n",
}


@pytest.mark.parametrize(
    ("files", "figures"),
    [(V1, [2000, 100, 491, 2, 1.5]), (V2, [2000, 100, 491, 2, 1.5]), (UNLIMITED, [None] * 5)],
)
def test_a_cgroups_limits_are_read_and_its_cached_files_are_not_use(tmp_path, files, figures):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    readers = ("memory_limit", "memory_used", "swap_left", "oom_kills", "cpu_quota")
    assert [getattr(cgroups, reader)(tmp_path) for reader in readers] == figures
