"""Why the job hooks hold a job."""

SENTENCES = {
    "held-for-jobs": (
        "The job hooks hold it: its machine runs {limit:#job} at once, with {running} running."
    ),
    "held-for-memory": "The job hooks hold it: it needs about {needs:size}; {free:size} is free.",
    "held-for-cpus": "The job hooks hold it: it needs about {needs:.1f} CPUs; {free:.1f} are free.",
    "held-in-line": "The job hooks hold it behind {ahead:#job} that the free room goes to first.",
    "held-no-longer": "The job hooks held it, and now have room for it.",
}

_WAIT = "It starts when there is room, or after `admission.max_wait`."

NEXT_STEPS = {
    "held-for-jobs": f"{_WAIT} To run more at once, raise `admission.max_concurrent`.",
    "held-for-memory": _WAIT,
    "held-for-cpus": _WAIT,
    "held-in-line": _WAIT,
}
