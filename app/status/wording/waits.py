"""The sentences that say why a job waits, for every reason other than its host."""

SENTENCES = {
    # A runner is on its way.
    "not-planned": "The job arrived after the latest plan.",
    "launching": "A runner is starting on {host}.",
    "not-live": "A runner would start on {host}, but autoscale is {autoscale}.",
    "runner-starting": "Runner {runner} is starting on {host}.",
    "runner-listening": "Runner {runner} is listening, and GitHub should hand it a job any moment.",
    "probably-taken": "Runner {runner} has just taken a job, probably this one.",
    "forks-ahead": (
        "{why} But GitHub has queued {jobs:#job} from forks ahead of it, which can take its "
        "runners. The guard fails each before it runs, and another runner is started."
    ),
    # The job waits for GitHub.
    "awaits-approval": "The job waits for an environment's approval or timer.",
    "awaits-concurrency": "The job waits for another run in its concurrency group.",
    "not-queued": "GitHub has not queued the job yet.",
    "github-hosted": "The job asks for one of GitHub's own runners.",
    "withheld": (
        "A fitting runner sat idle beside the job for {seconds:.0f} s, so GitHub is holding it "
        "back."
    ),
    "withheld-by-group": (
        "A fitting runner sat idle beside the job for {seconds:.0f} s. Runner group {group} is "
        "restricted to selected workflows ({workflows:list}), so it gets no jobs from other "
        "workflows."
    ),
    "withheld-from-adopted": (
        "Runner {runner} fits, and sat idle beside the job for {seconds:.0f} s. Either GitHub is "
        "holding the job back, or that runner has stopped getting jobs."
    ),
    "registration-failing": "GitHub did not register a runner: {error}",
    # The job's labels match nothing.
    "no-label": "The job's `runs-on` has no label.",
    "label-expression": "The job's `runs-on` has an expression that GitHub left unevaluated.",
    "labels-missing": (
        "No pool or runner has all the job's labels: the nearest, {kind} {name}, lacks "
        "{missing:code}."
    ),
    "label-misspelt": "{parts} Did you mean `{guess}`?",
    "image-misspelt": (
        "GitHub has not started the job, and `{label}` is probably a typo of `{guess}`."
    ),
    # No pool may serve the job.
    "no-pool": "No pool serves {repo}.",
    "nothing-fits": "No pool or runner serves this repo with the labels [{labels:list}].",
    "repo-not-in-pool": "Pool {pool} has the job's labels, but does not serve {repo}.",
    "repo-excluded": "Pool {pool} has the job's labels, but leaves out {repo}.",
    "renamed-exclusion": "Pool {pool} leaves out {repo}, under a name that it had before.",
    "public-repo": "{repo} is public, and pool {pool} serves only private repos.",
    "fork": "The job runs code from a fork, which pool {pool} does not allow.",
    "origin-unknown": (
        "Another workflow triggered the job, so we cannot tell whether it runs this repo's code or "
        "a fork's, and pool {pool} does not allow all forks."
    ),
    "fork-skips-approval": (
        "The job comes from a fork, and GitHub asks for no approval of a {event} run, so pool "
        "{pool} refuses it."
    ),
    "fork-policy-unread": (
        "The job comes from a fork, and the approval policy of {repo} has not been read yet."
    ),
    "fork-policy-unreadable": (
        "The job comes from a fork, and the approval policy of {repo} could not be read: {error}"
    ),
    "fork-policy-weak": (
        "The job comes from a fork. Pool {pool} serves forks only where a maintainer must approve "
        "the runs of all outsiders, and {repo} does not require that."
    ),
    "event-not-served": "The job's event is {event}, and pool {pool} serves {events:list}.",
    "branch-not-served": "The job runs on {branch}, and pool {pool} serves only {branches:list}.",
    "no-branch": "The job runs on no branch or tag, and pool {pool} serves only {branches:list}.",
    "branch-of-fork": (
        "The job comes from a fork, and pool {pool} serves only the repo's own branches."
    ),
    "branch-of-pull-request": (
        "The job belongs to a pull request, and pool {pool} serves only runs of its `branches`."
    ),
    "run-unread": (
        "The job's run has not been read yet, so it is not known whose code the job runs."
    ),
    "not-installed": "No installation of the App is known to cover this repo.",
    "suspended": "The App is suspended on {account}.",
    "personal-account": "{account} is a personal account, so it has no organization runners.",
    "lacks-permission": "The App lacks `{permission}: write` on {account}.",
    "group-unread": "The runner group of pool {pool} has not been read yet.",
    "groups-unreadable": "The runner groups of {account} were not read: {error}",
    "no-such-group": "There is no runner group {group} (known: {known:list}).",
    "no-group": "The organization has no runner group at all.",
    "group-excludes-repo": "Runner group {group} does not admit {repo}.",
    "group-excludes-public": "Runner group {group} does not admit {repo}.",
    "group-too-wide": "Runner group {group} also admits {repo}, which pool {pool} must not serve.",
    # A pool's limits or pacing hold the job back.
    "pool-max": "Pool {pool} has {runners:#runner}; its limit is {limit}.",
    "repo-max": "This repo has {runners:#runner} of pool {pool}; its limit is {limit}.",
    "sized-out": "The repo has {runners:#fitting runner}, and its history calls for {want}.",
    "no-first-runner": "The repo has no runner, and pool {pool} gives none unless asked.",
    "min-queued": "Pool {pool} adds a runner once work has waited {seconds:duration}.",
    "cooldown": "Pool {pool} added a runner here less than {seconds:duration} ago.",
    "sweep": "Persistent pools change by one runner at a time, {seconds:duration} apart.",
    # The job fits only runners that are busy or out of service.
    "runners-taken": (
        "The job matches {runners:#runner}, but no matching runner is free to take it."
    ),
    "runner-drained": "Runner {runner} fits, but is drained.",
    "runner-leaving": "Runner {runner} fits, but is being removed, so it takes no more jobs.",
    "runner-paused": "Runner {runner} fits, but the settings no longer have a place for it.",
    "runner-renewing": "Runner {runner} fits, but is being restarted or replaced.",
    "runner-offline": "Runner {runner} fits, but is offline.",
    "runner-unregistered": "Runner {runner} fits, but is no longer registered with GitHub.",
    "adopted-offline": "Runner {runner} fits, but is offline.",
    "adopted-unregistered": "Runner {runner} fits, but is no longer registered with GitHub.",
    "foreign-busy": "Runner {runner} fits, but is busy. Stablehand does not manage it.",
    "foreign-offline": "Runner {runner} fits, but is offline. Stablehand does not manage it.",
    "foreign-idle": "Runner {runner} fits, and was last seen idle. Stablehand does not manage it.",
    # A runner that a person asks for is refused.
    "host-not-in-pool": "Pool {pool} does not use {host}.",
    "needs-org": "Pool {pool} has scope org.",
    "needs-repo": "Pool {pool} has scope repo.",
    "target-not-in-pool": "Pool {pool} does not serve {target}.",
    "needs-force": "{blocker}",
}

NEXT_STEPS = {
    "not-planned": "Look again in a moment.",
    "not-live": "Run `stablehand settings set autoscale live`.",
    "forks-ahead": (
        "Cancel those runs. To keep them out of the queue, require approval for outside "
        "contributors under Settings > Actions > General in {repo}."
    ),
    "awaits-approval": "Review the deployment on GitHub.",
    "awaits-concurrency": "Let that run finish, or cancel it.",
    "withheld": (
        "Check the workflow's `max-parallel`, and whether the runner group admits this repo "
        '("Allow public repositories").'
    ),
    "withheld-by-group": (
        'Add this workflow, with its branch, under "Workflow access" in that group\'s settings on '
        "GitHub. If it is there, check the workflow's `max-parallel`."
    ),
    "withheld-from-adopted": (
        "Check the workflow's `max-parallel` and the runner group. If neither is the cause, "
        "restart the runner: run `./svc.sh stop`, then `./svc.sh start`, in {folder}."
    ),
    "registration-failing": "Stablehand retries by itself.",
    "no-label": "Give the job a plain label.",
    "label-expression": "Give the job a plain label.",
    "labels-missing": "Correct `runs-on`, or add the label to a pool.",
    "image-misspelt": "Correct `runs-on`.",
    "no-pool": "Add a pool that serves this repo.",
    "nothing-fits": "Add a pool that serves this repo.",
    "repo-not-in-pool": "Add the repo to pools.{pool}.repos.",
    "repo-excluded": "To serve it, take `{entry}` out of pools.{pool}.repos.",
    "renamed-exclusion": "Bring pools.{pool}.repos up to date.",
    "public-repo": "If strangers' code may run there, set pools.{pool}.allow_public = true.",
    "fork": (
        'If a fork\'s code may run there, set pools.{pool}.allow_forks = "approved", so that a '
        "maintainer must approve an outsider's run first, or true for all."
    ),
    "origin-unknown": (
        "Trigger the workflow by another event, such as `push`, or use GitHub's own runners."
    ),
    "fork-skips-approval": (
        "Trigger the workflow by `pull_request`, or run it on GitHub's own runners."
    ),
    "fork-policy-unread": "If this lasts, see the GitHub page.",
    "fork-policy-unreadable": "Give the App `administration: read`. The policy is set at {link}",
    "fork-policy-weak": 'Choose "{option}" at {link}',
    "event-not-served": "Add {event} to pools.{pool}.events, or use another pool.",
    "branch-not-served": "Use another pool, or add the branch to pools.{pool}.branches.",
    "no-branch": "Run the workflow on a branch or a tag, or use another pool.",
    "branch-of-fork": "Use a pool that does not set `branches`.",
    "branch-of-pull-request": "Use a pool that does not set `branches`.",
    "run-unread": "If this lasts, see the GitHub page.",
    "not-installed": "If this lasts, install the App on the repo.",
    "suspended": "Unsuspend the App on GitHub.",
    "personal-account": 'Add a pool with scope = "repo".',
    "lacks-permission": "Add that permission to the App, and accept it on the installation.",
    "groups-unreadable": "Run `stablehand doctor`.",
    "no-such-group": (
        "Create the group in the organization, since an enterprise's cannot be used, or correct "
        "pools.{pool}.runner_group."
    ),
    "no-group": "Create a runner group on GitHub.",
    "group-excludes-repo": 'Change "Repository access" in that group\'s settings on GitHub.',
    "group-excludes-public": (
        'Change "Allow public repositories" in that group\'s settings on GitHub.'
    ),
    "group-too-wide": "Narrow the group on GitHub, or widen pools.{pool}.{setting}.",
    "pool-max": "Wait for a job to end, or raise pools.{pool}.max.",
    "repo-max": "Raise pools.{pool}.max_per_repo.",
    "sized-out": "Wait, or run `stablehand runners add`.",
    "no-first-runner": "Run `stablehand runners add`, or set pools.{pool}.provision_unserved.",
    "min-queued": "Wait, or lower pools.{pool}.{prefix}min_queued.",
    "cooldown": "Wait, or lower pools.{pool}.{prefix}cooldown.",
    "sweep": "Wait until that time has passed.",
    "runners-taken": "Wait for a job to end, or add a pool that can start more.",
    "runner-drained": "Run `stablehand runners resume {runner}`.",
    "runner-leaving": "Run `stablehand runners add` to get another runner.",
    "runner-paused": "Restore {setting}, or run `stablehand runners remove {runner}`.",
    "runner-offline": "See the Runners page for the state of {host}.",
    "runner-unregistered": "Run `stablehand runners remove {runner}`, and add another.",
    "adopted-offline": "Start the runner: run `./svc.sh start` in {folder}.",
    "adopted-unregistered": "Register the runner again, or add another.",
    "foreign-busy": "Wait for its job to end, or add a pool with these labels.",
    "foreign-offline": "Start the runner, or add a pool with these labels.",
    "foreign-idle": "If this lasts, check that its runner group admits this repo.",
    "host-not-in-pool": "Name another host.",
    "needs-org": "Name an organization.",
    "needs-repo": "Name a repo, as owner/name.",
    "target-not-in-pool": "Add the repo to pools.{pool}.repos.",
    "needs-force": "Use --force to add the runner anyway.",
}
