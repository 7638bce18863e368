import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from tests.bench.harness import DISK_FLOOR
from tests.support.stable import Stable
from tests.users.unprivileged import unprivileged

USUAL_POLL = {"interval": "15s", "idle_interval": "60s"}
WITH_FLOOR = {"min_free_disk": f"{DISK_FLOOR}B"}


@asynccontextmanager
async def scratch_stable(users=0):
    """With `users`, the daemon is not root, and has a group of that many job users."""
    with tempfile.TemporaryDirectory(prefix="stablehand-bench-") as folder:
        async with unprivileged(users) if users else Stable(Path(folder), forked=False) as stable:
            stable.sim.limits.enabled = False
            stable.app.events.remove("workflow_run")  # so each launch must read its run first
            stable.configure(poll=USUAL_POLL, hosts={"local": WITH_FLOOR})
            yield stable


def percentile(values, share):
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


def spread(seconds):
    p50, p99 = (percentile(seconds, share) * 1000 for share in (0.5, 0.99))
    return f"p50 {p50:.0f} ms, p99 {p99:.0f} ms (n={len(seconds):,})"


def show(figure, measured, target, met, baseline):
    print(f"\n{figure}\n  measured  {measured}\n  baseline  {baseline}")
    print(f"  target    {target}: {'met' if met else 'MISSED'}", flush=True)
