"""The sentences that say why a host takes no runner. Faults are clauses that can be joined."""

from app.planner.limits.codes import NEEDS_A_PERSON, HostLimit

SENTENCES = {
    "every-host": "{parts: }",
    "every-limit": "{parts: }",
    "far-back": "The job is far back in a long queue. This is why a job ahead of it waits: {parts}",
    "host-down": "Host {host} takes no runners: {parts:clause}.",
    "host-full": "Host {host} has no room for the job: {parts:; }.",
    "host-full-of-runners": "Host {host} has no room for another runner: {parts:; }.",
    "host-blocked": "Host {host} can start no runner now: {parts:; }.",
    "host-preparing": "Host {host} is getting ready: {progress:clause}.",
    "host-on-trial": (
        "The first {runners} runners are starting on {host}. More start once one of them works."
    ),
    "starts-failing": "On {host}, {failures:#start} failed: {error}",
    "runner-stuck": "Runner {runner} is stuck on {host}: {problem}",
    "larger-job-fits": (
        "{parts} Those figures are of a larger job, which GitHub could give to this job's runner."
    ),
    # The host is down.
    "drained": "it is drained",
    "unusable": "{problem}",
    "not-heard-yet": "it has not answered yet",
    "silent": "it has not answered for over a minute",
    # The host has no room.
    "ceiling": "it runs {jobs:#job}, and is at the ceiling of {limit}",
    "ceiling-reserved": (
        "it runs {jobs:#job} and has {reserved:#runner} waiting for a job, so it is at the "
        "ceiling of {limit}"
    ),
    "runner-limit": "it has {runners:#runner}, which is all that max_runners allows",
    "no-free-user": "each runner needs a user of its own, and {group} has {users:#usable user}",
    "macos-guests": "a Mac runs two macOS guests at most, and both places are taken",
    "macos-guests-of-others": (
        "a Mac runs two macOS guests at most, and both places are taken, {others} of them by "
        "another program"
    ),
    "needs-memory": "{job} needs about {needs:size} of memory, and {free:size} is free",
    "needs-cpus": "{job} needs about {needs:cpus}, and the other runners leave {free:.3g} free",
    "needs-gpus": "{job} needs {needs:#GPU}, and it has {free} free",
    "needs-share": (
        "a new job is given {cpus:cpus} and {memory:size} until it has been measured, and the "
        "other runners leave {free_cpus:cpus} and {free_memory:size} free"
    ),
    "no-share": "it runs {shares:#job} of unknown size at once, and has {jobs:#runner}",
    "alone-for-memory": "{job} needs about {needs:size} of {total:size}, so it has to run alone",
    "alone-for-cpus": "{job} needs about {needs:cpus} of {total:g}, so it has to run alone",
    "too-few-gpus": "{job} needs {needs:#GPU}, and the host's settings list {total}",
    "room-saved": "its free room is saved for a larger job that has waited long",
    "room-not-saved": (
        "no room can be saved for the job, since GitHub keeps {runners:#persistent runner} there "
        "busy with one queued job after another"
    ),
    "load": "load {load:.1f} on {cores:#core} is {per_core:.1f} per core, above {limit:g}",
    "load-pending": (
        "load {load:.1f} plus {pending:.1f} expected from recent starts on {cores:#core} is "
        "{per_core:.1f} per core, above {limit:g}"
    ),
    "disk": "{folder} has {free:size} of disk free, below {limit:size}",
    "disk-other": "{folder}, where jobs write, has {free:size} of disk free, below {limit:size}",
    "inodes": "{folder} has {free:#free inode}, below {limit:,}",
    "disk-read-only": "{folder}, where jobs write, is on a read-only file system",
    "disk-for-one": "it has {free:size} of disk free, and a runner's folder takes {limit:size}",
    "pressure": "memory pressure is {pressure}",
    "pressure-with-free": "memory pressure is {pressure}, with {free:.0f}% free",
    "swapping": "it swaps in {rate:.0f} pages a second, above {limit}",
    "engine-full": "{problem:clause}",
}

_RAISE = "Wait for a job to end, add a host, or raise {limit}."
_WAIT = "Wait for a job to end, or add a host. The limit is {limit}."
_CALM_DOWN = "Wait for {{host}} to calm down, or add a host. The limit is {limit}."
_GIVE_A_SIZE = (
    "Wait for a job to end. A size is learned from three runs, or set by a pool's `cpus` and "
    "`memory`."
)
_SETTINGS = {
    "ceiling": (_RAISE, "hosts.{host}.ceiling"),
    "ceiling-reserved": (_RAISE, "hosts.{host}.ceiling"),
    "runner-limit": (_RAISE, "hosts.{host}.max_runners"),
    "needs-memory": (_WAIT, "hosts.{host}.total_memory"),
    "needs-cpus": (_WAIT, "hosts.{host}.total_cpus"),
    "needs-gpus": (_WAIT, "hosts.{host}.gpus"),
    "load": (_CALM_DOWN, "hosts.{host}.max_load_per_core"),
    "load-pending": (_CALM_DOWN, "hosts.{host}.max_load_per_core"),
    "pressure": (_CALM_DOWN, "hosts.{host}.block_on_pressure"),
    "pressure-with-free": (_CALM_DOWN, "hosts.{host}.block_on_pressure"),
    "swapping": (_CALM_DOWN, "hosts.{host}.max_swapins_per_s"),
}

NEXT_STEPS = {
    **{code: step.format(limit=setting) for code, (step, setting) in _SETTINGS.items()},
    "starts-failing": (
        "Stablehand retries by itself. The Runners page has the runner's last output."
    ),
    "runner-stuck": "Fix that problem on {host}.",
    "larger-job-fits": "Light jobs can pass heavy ones if their labels in `runs-on` differ.",
    "drained": "Run `stablehand hosts resume {host}`.",
    "unusable": "Run `stablehand doctor`.",
    "not-heard-yet": "Run `stablehand doctor`.",
    "silent": "Run `stablehand doctor`.",
    "no-free-user": (
        "Wait for a job to end, or add users on {host}: `stablehand hosts users --count N`."
    ),
    "macos-guests": "Wait for a job to end, or add a Mac. No setting raises Apple's limit.",
    "macos-guests-of-others": (
        "Stop the other virtual machines on {host}, or add a Mac. `tart list` shows this user's. "
        "If none is running, restart the Mac."
    ),
    "needs-share": _GIVE_A_SIZE,
    "no-share": _GIVE_A_SIZE,
    "alone-for-memory": "Wait for the other jobs to end, or add a larger host.",
    "alone-for-cpus": "Wait for the other jobs to end, or add a larger host.",
    "too-few-gpus": "List more in hosts.{host}.gpus, or lower the pool's `gpus`.",
    "room-saved": "Wait for that job to start. The limit is hosts.{host}.overtake_limit.",
    "room-not-saved": (
        "Add a host, or stop persistent runners such as {runner} until the job has started. "
        "`stablehand runners drain {runner}` does that."
    ),
    "disk": "Free some disk on {host}, or lower hosts.{host}.min_free_disk.",
    "disk-other": "On {host}, free some space in {folder}, or make its file system larger.",
    "inodes": "On {host}, delete files from the file system of {folder}. Each takes an inode.",
    "disk-read-only": (
        "On {host}, look for disk errors in the kernel's log, and mount the file system of "
        "{folder} writable again."
    ),
    "disk-for-one": "Free some disk on {host}, or add a host.",
    "engine-full": "Fix that problem on {host}, or add a host.",
}

# Waiting does not lift these limits, so their next step is shown whatever else binds.
FIRST_STEPS = {*NEEDS_A_PERSON, HostLimit.TOO_FEW_GPUS, HostLimit.ROOM_NOT_SAVED}

SEVERAL_LIMITS = (
    "Wait for a job to end. Several limits bind, so raising only one changes nothing: {limits}."
)
# `SEVERAL_LIMITS` lists the limits by these names.
LIMITS = {
    **{code: setting for code, (_, setting) in _SETTINGS.items()},
    "pool-max": "pools.{pool}.max",
    "repo-max": "pools.{pool}.max_per_repo",
    "no-free-user": "the number of users in {group}",
    "macos-guests": "the two macOS guests of a Mac",
    "macos-guests-of-others": "the two macOS guests of a Mac",
    "needs-share": "the size of {host}",
    "no-share": "the size of {host}",
    "alone-for-memory": "hosts.{host}.total_memory",
    "alone-for-cpus": "hosts.{host}.total_cpus",
    "room-saved": "hosts.{host}.overtake_limit",
}
