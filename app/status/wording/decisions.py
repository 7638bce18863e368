"""The sentences that say why the planner launches or retires a runner."""

SENTENCES = {
    "jobs-queued": "{jobs:#job} queued in {repo} for {labels:list}.",
    "pool-minimum": "Pool {pool} keeps a minimum of {runners}.",
    "forecast": (
        "Forecast: {peak:#job} at once in {repo} from {start:weekday}, going by {basis}. This "
        "makes {runners:#runner}, with {lacking} still lacking."
    ),
    "schedule": (
        "The pool's schedule keeps runners warm until {until:weekday}, and {repo} is among its "
        "busiest repos at this time."
    ),
    "asked-for": "It was asked for.",
    "forced": "Forced past the gate. {blocker}",
    "error": "{error}",
    "several": "{runners:#runner}: {why}",
    "deficit": "{why} That leaves it {runners:#runner} short.",
    "about-runner": "{runner}: {why}",
    "idle": "It has been idle for {seconds:duration}.",
    "unused": "It has had no job for {seconds:duration}.",
    "slot-needed": "Its room is needed by {repo}.",
    "no-room-to-listen": "It could be given a job that needs about {needs:size}, and less is free.",
    "passed-over": "It has had no job from the queue beside it, so another will try.",
    "surplus": "GitHub is holding the queued jobs, so one runner is enough for them.",
}
