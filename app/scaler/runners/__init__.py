"""The reconciler, which alone writes a runner's state, and the steps that it asks for.

    planner ── wants ──┐
    host ── sees ──────┼─ observe ── next_step ── one step ── its outcome, stored on the runner
    GitHub ── says ────┘

`observe`, `decide`, `outcomes` and `changes` are pure. `controller` joins them to `steps`.
"""
