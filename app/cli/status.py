"""The commands `status`, `why` and `open` show how the daemon sees the queue and its problems."""

import os
import sys
from html import escape
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.common import Api, JsonOption, say, show_json, show_table
from app.cli.hosts import show_hosts
from app.model.units import duration_text
from app.status.figures import downloads_text, eta_text, job_size_text, usage_text

_LONGEST_WAITING = 10


def status(ctx: typer.Context, as_json: JsonOption = False) -> None:
    """Say whether CI is all right, and what to do if not."""
    api = Api(ctx)
    report = api.get("/status")
    if as_json:
        show_json(report)
        return
    verdict, problems = report["verdict"], report["problems"]
    say(verdict["sentence"], *filter(None, [verdict["next_step"]]), "")
    for problem in problems:
        if problem["key"] != verdict["problem"]:
            say(
                f"{problem['level'].capitalize()}: {problem['summary']}",
                f"  {problem['next_step']}",
                "",
            )
    _show_facts(_figures(report))
    if report["hosts"]:
        say("")
        show_hosts(report["hosts"])
    waiting = api.get("/demand", per_page=_LONGEST_WAITING, standing="waiting")["jobs"]
    if waiting:
        say("")
        show_table(
            ("job", "waited", "cause", "repo", "name"),
            ((j["id"], _waited(j), _title(j["cause"]), j["repo"], j["name"]) for j in waiting),
        )


def why(
    ctx: typer.Context,
    job: Annotated[
        str,
        typer.Argument(
            metavar="JOB", help="A job's id, or the address of a job, a run or a pull request."
        ),
    ],
    as_json: JsonOption = False,
) -> None:
    """Explain why a job waits, was slow or failed."""
    reply = Api(ctx).get("/why", q=job)
    if as_json:
        show_json(reply)
        return
    entries = [
        *((_heading(j), _explanation(j)) for j in reply["jobs"]),
        *(([f"{r['repo']}: {r['workflow']} (run {r['id']})"], _advice(r)) for r in reply["runs"]),
    ]
    for number, (heading, facts) in enumerate(entries):
        say(*[""] * bool(number), *heading)
        _show_facts(facts, indent="  ")
    if len(entries) == len(reply["jobs"]) == 1 and reply["jobs"][0].get("steps"):
        say("")
        _show_steps(reply["jobs"][0])


def open_page(
    ctx: typer.Context,
    only_print: Annotated[
        bool, typer.Option("--print", help="Print the link and start no browser.")
    ] = False,
) -> None:
    """Sign a browser in, with a link that works once."""
    api = Api(ctx)
    link = (api.settings.public_url or api.url) + api.post("/sign-in-links")["path"]
    say(link)
    has_screen = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    if has_screen and not only_print:
        _browse(link, api.settings.state_dir / "sign-in.html")


def _browse(link: str, page: Path) -> None:
    """Open the link through a private file, since a job could read a browser's command line."""
    import webbrowser

    page.touch(mode=0o600)
    page.write_text(f'<meta http-equiv="refresh" content="0; url={escape(link)}">\n', "utf-8")
    webbrowser.open(page.as_uri())


def _figures(report: dict[str, Any]) -> dict[str, object]:
    recheck = {"floor": " or more", "unknown": " known, but not every repo could be read"}
    waits, longest = report["waits"], report.get("longest_wait_s") or None
    return {
        "Autoscale": report["autoscale"],
        "Waiting": f"{report['waiting']}{recheck.get(report['certainty'], '')}",
        "Longest wait": longest and duration_text(round(longest)),
        "Queued": f"{report['queued']} of those, for our runners",
        "Running": report["running"],
        "Runner died": report["lost"] or None,
        "Runners": _tally(report["runners"]) or "none",
        "Causes": "; ".join(f"{_title(code)}: {n}" for code, n in report["causes"].items() if n),
        "Waits, 24 h": ", ".join(
            f"{rank} {duration_text(waits[f'{rank}_s'])}" for rank in ("p50", "p90", "p99") if waits
        ),
    }


def _heading(job: dict[str, Any]) -> list[str]:
    summary = [f"  {job['summary']}"] if job.get("summary") else []
    return [f"{job['repo']}: {job['name']} (job {job['id']})", *summary]


def _show_steps(job: dict[str, Any]) -> None:
    from app.status.outcomes import outcome_of
    from app.status.usual import HOOK_STEP

    def cells(step: dict[str, Any], usual: float | None) -> list[object]:
        start, end, took = step["started_at"], step["completed_at"], None
        if start and end and step["conclusion"] != "skipped":
            took = duration_text(round(end - start - job["held_s"] * (step["name"] == HOOK_STEP)))
        outcome = "Running" if job["standing"] in ("running", "waiting") else "Never ended"
        if step["conclusion"] or not start:
            outcome = outcome_of(step["conclusion"] or "not_started").words
        return [step["name"], took, None if usual is None else duration_text(round(usual)), outcome]

    usual = job["usual"]["steps_s"] if job["usual"] else [None] * len(job["steps"])
    show_table(("step", "took", "usually", "outcome"), map(cells, job["steps"], usual))


def _explanation(job: dict[str, Any]) -> dict[str, object]:
    size = job["size"] or job.get("start_size")
    return {
        "Status": ", ".join(filter(None, [job["status"], job["conclusion"]])),
        "Waited": _waited(job),
        "Held": duration_text(round(job["held_s"])) if job["held_s"] else None,
        "Place": job["position"],
        "Starts": job["eta_range_s"] and eta_text(job["eta_range_s"]),
        "Size": size and job_size_text(**size),
        "Used": job["usage"] and usage_text(**job["usage"]),
        "Downloads": job["downloads"] and downloads_text(**job["downloads"]),
        "Labels": ", ".join(job["labels"]) or "none",
        "Pool": job["pool"],
        "Runner": job["runner"],
        "Host": job["host"],
        **_advice(job),
    }


def _advice(subject: dict[str, Any]) -> dict[str, object]:
    return {
        "Cause": ": ".join(filter(None, [_title(subject["cause"]), subject["detail"]])),
        "Next step": subject["next_step"],
        "Link": subject["url"],
    }


def _title(cause: str | None) -> str | None:
    """Return a cause's title. A daemon of another version may give a code that is unknown here."""
    from app.status.causes import CAUSES

    return next((meaning.title for code, meaning in CAUSES.items() if code == cause), cause)


def _waited(job: dict[str, Any]) -> str:
    return duration_text(round(job["waited_s"]))


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def _show_facts(facts: dict[str, object], indent: str = "") -> None:
    known = {name: value for name, value in facts.items() if value not in (None, "")}
    width = max(map(len, known))
    say(*(f"{indent}{name:<{width}}  {value}" for name, value in known.items()))
