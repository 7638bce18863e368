"""The reconciler, which alone writes a runner's state, and the steps that it asks for.

    planner ── wants ──┐
    host ── sees ──────┼─ observe ── decide ── one step ── its outcome, stored on the runner
    GitHub ── says ────┘

Read `decide` first. It is pure, like `observe`, `exits`, `outcomes` and `found`. `controller`
gathers what they need to know, and has `steps` do the I/O.
"""
