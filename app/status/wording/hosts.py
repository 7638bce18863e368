"""Why a host takes no runner. What is wrong with it is a clause, so that several can be joined."""

SENTENCES = {
    "every-host": "{parts: }",
    "host-down": "Host {host} takes no runners: {parts:clause}.",
    "host-full": "Host {host} is full: {parts:; }.",
    "host-blocked": "Host {host} can start no runner now: {parts:; }.",
    "host-preparing": "Host {host} is getting ready: {progress:clause}.",
    "host-on-trial": "The first {runners} runners are starting on {host}. The rest follow them.",
    "starts-failing": "On {host}, {failures:#start} failed: {error}",
    "runner-stuck": "Runner {runner} is stuck on {host}: {problem}",
    # Down
    "drained": "it is drained",
    "unusable": "{problem}",
    "not-heard-yet": "it has not answered yet",
    "silent": "it has not answered for over a minute",
    # Full
    "ceiling": "{jobs:#job} running, at the ceiling of {limit}",
    "ceiling-reserved": (
        "{jobs:#job} running and {reserved:#runner} ready for one, at the ceiling of {limit}"
    ),
    "runner-limit": "{runners:#runner}, which is all that max_runners allows",
    "no-free-user": "each runner needs a user of its own, and {group} has {users:#usable user}",
    "needs-memory": "the job needs about {needs:size}; {free:size} is free",
    "needs-cpus": "the job needs about {needs:.3g} of its CPUs; {free:.3g} is free",
    "needs-gpus": "the job needs {needs:#GPU}; {free} free",
    "needs-share": (
        "a job whose size is not yet known takes 1/{shares} of it, and less is left beside "
        "{jobs:#runner}"
    ),
    "alone-for-memory": "the job needs about {needs:size} of {total:size}, so it has to run alone",
    "alone-for-cpus": "the job needs about {needs:.3g} CPUs of {total:g}, so it has to run alone",
    "too-few-gpus": "the job needs {needs:#GPU}, and it lists {has}",
    "room-saved": "its free room is saved for a larger job that has waited long",
    "larger-job-fits": (
        "{parts} That goes for a larger job, which GitHub could give to this one's runner."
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
    "disk-for-one": "{free:size} of disk free, below {limit:size}",
    "pressure": "memory pressure is {pressure}",
    "pressure-with-free": "memory pressure is {pressure}, with {free:.0f}% free",
    "swapping": "{rate:.0f} pages a second swapped in, above {limit}",
    "engine-full": "{problem:clause}",
}

NEXT_STEPS = {
    "starts-failing": "It is retried by itself. The Runners page has the runner's last output.",
    "runner-stuck": "Put that right on {host}.",
    "drained": "Run `stablehand hosts resume {host}`.",
    "unusable": "Run `stablehand doctor`.",
    "not-heard-yet": "Run `stablehand doctor`.",
    "silent": "Run `stablehand doctor`.",
    "ceiling": "Wait for a job to end, add a host, or raise hosts.{host}.ceiling.",
    "ceiling-reserved": "Wait for a job to end, add a host, or raise hosts.{host}.ceiling.",
    "runner-limit": "Wait for a job to end, add a host, or raise hosts.{host}.max_runners.",
    "no-free-user": (
        "Wait for a job to end, or add users on {host}: `stablehand hosts users --count N`."
    ),
    "needs-memory": "Wait for a job to end, or add a host. The limit is hosts.{host}.total_memory.",
    "needs-cpus": "Wait for a job to end, or add a host. The limit is hosts.{host}.total_cpus.",
    "needs-gpus": "Wait for a job to end, or add a host.",
    "needs-share": (
        "Wait for a job to end. A size is learned from three runs, or set by a pool's `cpus` and "
        "`memory`."
    ),
    "alone-for-memory": "Wait for the other jobs to end, or add a larger host.",
    "alone-for-cpus": "Wait for the other jobs to end, or add a larger host.",
    "too-few-gpus": "List more in hosts.{host}.gpus, or lower the pool's `gpus`.",
    "room-saved": "Wait for that job to start. The limit is hosts.{host}.overtake_limit.",
    "larger-job-fits": "Give light and heavy jobs different labels in `runs-on`.",
    "load": (
        "Wait for {host} to calm down, or add a host. The limit is hosts.{host}.max_load_per_core."
    ),
    "load-pending": (
        "Wait for {host} to calm down, or add a host. The limit is hosts.{host}.max_load_per_core."
    ),
    "disk": "Free some disk on {host}, or lower hosts.{host}.min_free_disk.",
    "disk-other": "On {host}, free some space in {folder}, or make its file system larger.",
    "inodes": "On {host}, delete files from the file system of {folder}. Each takes an inode.",
    "disk-read-only": (
        "On {host}, look for disk errors in the kernel's log, and mount the file system of "
        "{folder} writable again."
    ),
    "disk-for-one": "Put that right on {host}, or add a host.",
    "pressure": (
        "Wait for {host} to calm down, or add a host. The limit is hosts.{host}.block_on_pressure."
    ),
    "pressure-with-free": (
        "Wait for {host} to calm down, or add a host. The limit is hosts.{host}.block_on_pressure."
    ),
    "swapping": (
        "Wait for {host} to calm down, or add a host. The limit is hosts.{host}.max_swapins_per_s."
    ),
    "engine-full": "Put that right on {host}, or add a host.",
}
