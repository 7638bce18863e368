"""A strict local GitHub and a stand-in runner, for the demo, tests and benchmarks.

    async with Simulator() as sim:                  # clock=time.time, seed=0
        app = sim.create_app()                      # .id .pem .webhook_secret .webhook_url
        repo = sim.add_repo("acme/web")             # makes the organization too
        installation = sim.install("acme")          # repos=[...], permissions={...}
        ...                                         # point a client at sim.web_url, sim.api_url
        job = sim.queue(repo, ["self-hosted", "build"], duration=0.1)
        run = sim.runs.create(repo, JobSpec("test", ["build"], matrix=8), event="schedule")

Part           What a test does with it (each module says more)
-------------  ----------------------------------------------------------------------------------
sim            add_account, add_group, suspend, uninstall, select, accept, rename, transfer,
               rename_account, archive, set_private; tick; allow_loopback_webhooks (for manifests)
sim.runs       create(fork=, held=, unapproved=), approve, release, cancel, rerun, stuck, backdate,
               startup_failure, check_run; start(job), finish(job); jobs, running, peak_running;
               push and open_pull_request, with pushed_at_lag, open_issues_lag and run_lag;
               needs_lag
sim.runners    made, present, named; register, pretend, pretend_after, kill, freeze, vanish,
               self_update
sim.releases   publish, deprecate, pad, interpreter, icu, packs_node, unpack, hand_register
sim.actions    publish; a job runs one with `uses=[ActionStep(action, {"key": "deps"})]`
sim.caches     save(repo, key, tar_of({"file": b"..."})), for the default action to restore
sim.blobs      put, sign, revoke, delete, cut_after, pause_after; bits_per_second; sent_bytes, log
sim.webhooks   loss, unsent, repeat, delay, parallel; hold, take, deliver, drain; log
sim.faults     fail, delay, stall, break_runners, clear; listing_lag, listing_loss, hide_busy
sim.limits     hourly, points_per_minute, concurrent, registrations, status, enabled; spend, used;
               reply_time, time_per_minute
sim.traffic    log, total, by_status, by_route, by_installation, rate_limited, observers

Tests read the state from the objects in `model.py`: `job.status`, `.conclusion`, `.runner`,
`.steps`, `.aborted`, `.output` and `runner.connected_at`. A job with `duration=None` runs until
`sim.runs.finish(job)`. A runner that dies leaves its job open for `sim.runners.lost_after` seconds.

Durations, expiry and rate windows follow `clock`, and so must a client's JWTs. Due timers run at
each request, at `sim.tick()`, and otherwise within a moment. Only `faults.delay` sleeps on the
event loop's own time. Webhooks go to loopback addresses alone; any other counts as unreachable.
"""

from app.simulator.actions import tar_of
from app.simulator.model import (
    Account,
    ActionStep,
    JobSpec,
    SimAction,
    SimApp,
    SimInstallation,
    SimJob,
    SimRepo,
    SimRun,
    SimRunner,
    SimRunnerGroup,
)
from app.simulator.server import Simulator
from app.simulator.traffic import Exchange
from app.simulator.webhooks import SimDelivery

__all__ = [
    "Account",
    "ActionStep",
    "Exchange",
    "JobSpec",
    "SimAction",
    "SimApp",
    "SimDelivery",
    "SimInstallation",
    "SimJob",
    "SimRepo",
    "SimRun",
    "SimRunner",
    "SimRunnerGroup",
    "Simulator",
    "tar_of",
]
