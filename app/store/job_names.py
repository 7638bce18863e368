"""Lists the kinds of job that the search box can find, without reading all of the history."""

from pathlib import Path

from app.model.size import JobKind
from app.store.file import reading

RECENT_JOBS = 10_000


def known_kinds(path: Path) -> list[JobKind]:
    """Return the kinds that have a size, and those of the latest jobs, which may have none yet."""
    with reading(path) as connection:
        rows = connection.execute(
            """
            SELECT repo_id, nullif(workflow, ''), name FROM job_sizes
            UNION SELECT * FROM (
                SELECT repo_id, workflow, name FROM jobs
                WHERE completed_at IS NOT NULL ORDER BY completed_at DESC LIMIT ?
            )
            """,
            [RECENT_JOBS],
        )
        return list(map(JobKind._make, rows))
