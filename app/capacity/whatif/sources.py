"""Reads the jobs for a replay from a trace file or from the stored history."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from app.capacity.series import TraceJob
from app.capacity.whatif.trace import MAX_BYTES, TraceError, read_trace
from app.model.labels import github_hosted
from app.model.runner import Runner
from app.model.size import JobKind, Profile
from app.model.units import size_text
from app.store import history, sizes
from app.store.file import reading_upgraded

_LONGEST_LINE = 1_000_000  # This limit keeps a file with no line breaks from being read whole.


class NothingToReplay(Exception):
    pass


@dataclass(frozen=True)
class Trace:
    path: Path
    name: str

    def read(self) -> list[TraceJob]:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise TraceError(f"a trace is {size_text(MAX_BYTES)} at most")
            with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as lines:
                return read_trace(iter(partial(lines.readline, _LONGEST_LINE), ""))
        except (OSError, TraceError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise NothingToReplay(f"{self.name}: {why}") from None


@dataclass(frozen=True)
class StoredHistory:
    path: Path
    since: float
    name: str = "stored history"

    def read(self, own_labels: Collection[str]) -> tuple[list[TraceJob], list[tuple[str, Runner]]]:
        """Return the past self-hosted jobs, and today's persistent and adopted runners.

        A job with one of GitHub's own labels counts as self-hosted if that label is in
        `own_labels`.
        """
        with reading_upgraded(self.path) as connection:
            jobs = [
                job._replace(waited=past.wait)
                for job, past in sized_jobs(connection, self.since)
                if not github_hosted(job.labels) or job.labels[0].casefold() in own_labels
            ]
            return jobs, history.lasting_runners(connection)


def sized_jobs(
    connection: history.Connection, since: float
) -> Iterator[tuple[TraceJob, history.PastJob]]:
    """Yield each job that ran, with the size that its kind has now."""
    names, profiles = history.repo_names(connection), sizes.stored_profiles(connection)
    for past in history.past_jobs(connection, since):
        profile = profiles.get(JobKind(past.repo_id, past.workflow, past.name), Profile())
        times = past.queued_at, past.duration
        size = profile.cpus, profile.memory_bytes
        yield (
            TraceJob(names[past.repo_id], past.labels, *times, past.name, past.workflow, *size),
            past,
        )
