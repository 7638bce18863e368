"""The sentences that say why the job hooks hold a job."""

SENTENCES = {
    "held": "The job hooks hold this job: {parts:; }.",
    "held-for-jobs": "its machine runs {limit:#job} at once, with {running} running",
    "held-for-memory": "it needs about {needs:size} of memory, and {free:size} is free",
    "held-for-cpus": "it needs about {needs:cpus}, and the running jobs leave {free:.3g} free",
    "held-in-line": (
        "The job hooks hold this job, since the free room goes to {ahead:#job} ahead of it."
    ),
    "held-no-longer": "The job hooks held this job, and now have room for it.",
}

_WAIT = "The job starts when there is room, or after `admission.max_wait`."

NEXT_STEPS = {
    "held-for-jobs": f"{_WAIT} To run more at once, raise `admission.max_concurrent`.",
    "held-for-memory": _WAIT,
    "held-for-cpus": _WAIT,
    "held-in-line": _WAIT,
}

LIMITS = {
    "held-for-jobs": "admission.max_concurrent",
    "held-for-memory": "the host's total_memory",
    "held-for-cpus": "the host's total_cpus",
}
