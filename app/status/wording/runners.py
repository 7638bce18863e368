"""The sentences that say what happened to a runner, and that answer a person's commands."""

SENTENCES = {
    # These say why a runner is started or stopped.
    "successor": "The runner takes the place of {runner}, whose settings have changed.",
    "replaced": "{runner} has replaced this runner.",
    "host-drained": "Host {host} is drained.",
    "no-place": "Pool {pool} no longer allows this runner on {host}.",
    "settings-changed": "The settings of pool {pool} have changed.",
    "called-off": (
        "The runner was not started, because autoscale is no longer live or the daemon was "
        "restarted."
    ),
    "recovered": (
        "The runner is on its host, but the database had no record of it. It goes once it has no "
        "job."
    ),
    "registration-vanished": "The runner's registration is gone.",
    "unregistered": "The runner's registration is gone. Its folder stays until you remove it.",
    "seen-offline": "The runner says that it listens, but GitHub sees it as offline.",
    "no-jobs": "The runner listens, but GitHub gives it none of the queued jobs that fit it.",
    "hung": "The runner is still busy with a job that GitHub reports as finished.",
    "took-job": "The runner took job {id}, {job}.",
    "asked-to-go": "A person asked to remove the runner.",
    "asked-to-drain": "The runner takes no more jobs.",
    "asked-to-resume": "The runner takes jobs again.",
    "forced-out": "The runner was ended by force.",
    "trial-over": "The runner was only a trial.",
    # These report a step that worked.
    "did-start": "The runner was registered and started.",
    "did-restart": "The runner was started again.",
    "did-unlabel": "The runner's custom labels were taken off.",
    "did-relabel": "The runner's labels were put back.",
    "did-halt": "The runner's listener was stopped.",
    "did-deregister": "The runner was deregistered.",
    "did-remove": "The runner was removed from its host.",
    # These report a step that failed, or a runner that ended.
    "cannot-register": "{error}",
    "cannot-start": "{error}",
    "cannot-restart": "The runner could not be restarted: {error}",
    "cannot-unlabel": "The runner's labels could not be taken off: {error}",
    "cannot-relabel": "The runner's labels could not be put back: {error}",
    "cannot-confirm": "GitHub could not be asked about the runner's job: {error}",
    "cannot-halt": "The runner's listener could not be stopped: {error}",
    "cannot-deregister": "The runner could not be deregistered: {error}",
    "cannot-remove": "The runner could not be removed from its host: {error}",
    "still-busy": "GitHub will not deregister the runner yet, since it counts the runner as busy.",
    "runs-elsewhere": (
        "The runner is online on GitHub, but no host of this daemon runs it, so it is left alone."
    ),
    "unsaved": "The launch could not be saved in the database: {error}",
    "successor-failed": "{runner}, which was to replace this runner, could not be started.",
    "not-fetched": "The runner for host {host} was not fetched: {error}",
    "deprecated": "GitHub refuses this version of the runner as deprecated.",
    "never-listened": "The runner was not listening after {seconds:duration}.",
    "ended-early": "The runner ended before taking a job.",
    "exited-early": "The runner exited with code {exit_code} before taking a job.",
    "ended": "The runner ended, and its exit code is not known.",
    "exited": "The runner exited with code {exit_code}.",
    "died-in-job": "The runner died while it ran job {id}. {what}",
    "out-of-memory": "{what} It ran out of memory.",
    "disk-full": "{what} The disk was full.",
    "reboot": "{what} Its machine was restarted.",
    "with-problem": "{what} {problem}",
    "with-last-words": "{what} It said: {words}",
    "unplaced": (
        "The runner in {folder} belongs to {url}, where the App is not installed. Its jobs count "
        "towards the ceiling, but its queue is not watched."
    ),
    # These answer a person's commands.
    "no-such-name": "There is no {what} {name}{hint}",
    "no-such-target": "The App is not installed on {target}.",
    "no-such-runner": "There is no runner {runner}.",
    "name-not-unique": "That name is not unique. Use {keys:list}.",
    "serves-nobody": "Pool {pool} may serve no repo that the App is installed on.",
    "trial-worked": "Runner {runner} was listening on {host} after {seconds:.1f} s.",
    "being-removed": "Runner {runner} is being removed now.",
    "removed-after-job": "Runner {runner} is being removed once its job ends.",
    "being-killed": "Runner {runner} is being ended now, which fails the job that it runs.",
    "being-killed-with": "Runner {runner} is being ended now, which fails job {id}, {job}.",
    "given-up": (
        "Host {host} cannot be reached, so runner {runner} is only deregistered and forgotten. "
        "What is left of it is removed when the host returns."
    ),
    "draining": "Runner {runner} stops listening once it has no job, and keeps its caches.",
    "still-reachable": (
        "{what} A job that asks only for {labels:code} can still reach a busy persistent runner, "
        "which is stopped at its first idle moment."
    ),
    "resumed": "Runner {runner} takes jobs again.",
    "resumed-paused": (
        "Runner {runner} is resumed, but stays offline while its host is drained or its pool has "
        "no place for it."
    ),
    "cannot-resume-leaving": "Runner {runner} is being removed. Add another instead.",
    "cannot-resume-unregistered": "Runner {runner} is no longer registered. Add another instead.",
    "host-draining": "Host {host} takes no new runners. Running jobs go on.",
    "adopted-go-on": (
        "{what} {runners:#adopted runner} there will still take jobs. To stop that, run "
        "`./svc.sh stop` in {folders:list} while no job runs there."
    ),
    "host-not-former": "Host {host} is in the settings. Take it out of the config file instead.",
    "host-forgotten": "The former host {host} is forgotten. Whatever it still has stays there.",
    "host-resumed": "Host {host} takes runners again.",
    "not-ours": "Runner {runner} belongs to its own service: run `./svc.sh {verb}` in {folder}.",
    "adopted-busy": "Runner {runner} is running a job. Ask again when that has ended.",
    "adopted-deregistered": (
        "Runner {runner} is deregistered, and will stop by itself. Its folder and service in "
        "{folder} are yours to delete."
    ),
    "adopted-killed": (
        "Runner {runner} is ended and deregistered. Its folder and service in {folder} are yours "
        "to delete."
    ),
    "adopted-killed-registered": (
        "Runner {runner} in {folder} is ended. GitHub keeps its registration until it notices, so "
        "ask again in a quarter of an hour."
    ),
}
