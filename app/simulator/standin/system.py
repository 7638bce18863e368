"""Names this machine's platform as the runner does, and ends what a job leaves running."""

import os
import signal

SYSTEM = "macOS" if os.uname().sysname == "Darwin" else "Linux"
ARCHITECTURE = "ARM64" if os.uname().machine in {"arm64", "aarch64"} else "X64"


def lower_priority(pid: int, env: dict[str, str]) -> None:
    """Make a step more likely to be killed for memory than the runner. Only Linux has the file."""
    try:
        with open(f"/proc/{pid}/oom_score_adj", "w", encoding="ascii") as score:
            score.write(env.get("PIPELINE_JOB_OOMSCOREADJ", "500"))
    except OSError:
        pass


def kill_tracked(tracking_id: str) -> None:
    """End the processes that inherited this job's id. Without /proc, as on macOS, none is found."""
    mark = f"RUNNER_TRACKING_ID={tracking_id}".encode()
    for pid in filter(str.isdigit, os.listdir("/proc") if SYSTEM == "Linux" else []):
        try:
            with open(f"/proc/{pid}/environ", "rb") as environment:
                if mark in environment.read().split(b"\0"):
                    os.kill(int(pid), signal.SIGKILL)
        except OSError:
            continue
