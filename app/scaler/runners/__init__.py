"""The reconciler, which is the only code that changes a runner's state, and the steps it takes.

    planner ── wants ──┐
    host ── sees ──────┼─ observe ── decide ── one step ── its outcome, stored on the runner
    GitHub ── says ────┘

Read `decide` first. Like `observe`, `exits`, `outcomes` and `found`, it does no I/O. `controller`
gathers the facts that these modules need, and `steps` makes the calls to GitHub and the hosts.
"""
