"""How long launches pause after failing. Every pause ends by itself."""

from app.model.directory import Target
from app.model.reason import because
from app.model.runner import Kind, Runner
from app.planner.snapshot import Backoff

LONGEST_PAUSE = 300.0
LONGEST_GITHUB_PAUSE = 20.0  # short, because the client has pauses of its own


def pause_after(failures: int, longest: float = LONGEST_PAUSE) -> float:
    """Doubling at first, then slower, since a whole matrix can fail at once for a passing cause."""
    return min(2.0 ** min(failures, 10), 5.0 * failures, longest)


class Backoffs:
    def __init__(self) -> None:
        self.current: dict[tuple[str, str | Target], Backoff] = {}

    def host_failed(self, runner: Runner, now: float, error: str, output: str = "") -> None:
        key = (runner.pool or "", runner.host)
        since = runner.created_at if runner.kind is Kind.EPHEMERAL else now
        failures = 1
        if earlier := self.current.get(key):
            failures, since = earlier.failures + 1, earlier.since
        until = now + pause_after(failures)
        self.current[key] = Backoff(
            failures, now, until, because("error", error=error), output, since
        )

    def host_worked(self, runner: Runner) -> None:
        """A runner that was launched before those that failed says nothing about new launches."""
        key = (runner.pool or "", runner.host)
        if key in self.current and runner.created_at >= self.current[key].since:
            del self.current[key]

    def github_failed(self, pool: str, target: Target, now: float, error: str) -> None:
        """Calls that were made side by side count as one failure."""
        earlier = self.current.get((pool, target))
        if earlier is None or now >= earlier.until:
            failures = earlier.failures + 1 if earlier else 1
            until = now + pause_after(failures, LONGEST_GITHUB_PAUSE)
            self.current[pool, target] = Backoff(
                failures, now, until, because("error", error=error)
            )

    def clear(self, pool: str, place: str | Target) -> None:
        self.current.pop((pool, place), None)

    def forget_old(self, now: float) -> None:
        """A failure that nothing has retried for this long says little about the next launch."""
        for key, backoff in list(self.current.items()):
            if now > backoff.until + 3600:
                del self.current[key]

    def shift(self, seconds: float) -> None:
        for key, old in self.current.items():
            self.current[key] = old._replace(
                failed_at=old.failed_at + seconds,
                until=old.until + seconds,
                since=old.since + seconds,
            )
