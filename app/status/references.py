"""Finds the job, run or pull request that a pasted id or address names."""

import re
from typing import NamedTuple

ID = r"[0-9]{1,18}"  # Eighteen digits always fit SQLite's integers.

_JOB = re.compile(rf"(?:(?:[0-9]|/actions)/jobs?/|(?<!/actions)/runs/|check_run_id=)({ID})\b")
_RUN = re.compile(rf"(?:([\w.-]{{1,100}}/[\w.-]{{1,100}}))?/actions/runs/({ID})\b")
_PULL_REQUEST = re.compile(rf"([\w.-]{{1,100}}/[\w.-]{{1,100}})(?:/pulls?/|#)({ID})\b")


class PastedIds(NamedTuple):
    job_id: int | None = None
    run_id: int | None = None
    pull_request: int | None = None
    repo: str | None = None


def reference_in(text: str) -> PastedIds | None:
    if bare := re.fullmatch(rf"#?({ID})", text.strip()):
        return PastedIds(job_id=int(bare[1]), run_id=int(bare[1]))
    if job := _JOB.search(text):
        return PastedIds(job_id=int(job[1]))
    if run := _RUN.search(text):
        return PastedIds(run_id=int(run[2]), repo=run[1])
    if pull_request := _PULL_REQUEST.search(text):
        return PastedIds(pull_request=int(pull_request[2]), repo=pull_request[1])
    return None
