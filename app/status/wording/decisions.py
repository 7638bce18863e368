"""The sentences that say why the planner launches or retires a runner."""

SENTENCES = {
    "jobs-queued": "{jobs:#job} queued in {repo} for {labels:list}.",
    "pool-minimum": "Pool {pool} keeps a minimum of {runners}.",
    "forecast": (
        "Forecast: {peak:#job} at once in {repo} from {start:weekday}, going by {basis}. This "
        "brings the total to {runners:#runner}, with {lacking} still lacking."
    ),
    "schedule": (
        "The pool's schedule keeps runners warm until {until:weekday}, and {repo} is among its "
        "busiest repos at this time."
    ),
    "asked-for": "A person asked for this runner.",
    "forced": "A person forced the launch past a limit. {blocker}",
    "error": "{error}",
    "several": "{runners:#runner}: {why}",
    "deficit": "{why} That leaves the pool {runners:#runner} short.",
    "about-runner": "{runner}: {why}",
    "idle": "The runner has been idle for {seconds:duration}.",
    "unused": "The runner has had no job for {seconds:duration}.",
    "slot-needed": "The runner's room is needed by {repo}.",
    "no-room-to-listen": (
        "The runner could be given a job that needs about {needs:size}, and less is free."
    ),
    "passed-over": "The runner got none of the queued jobs that it fits, so a new runner will try.",
    "surplus": "GitHub is holding the queued jobs, so one runner is enough for them.",
}
