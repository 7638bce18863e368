"""Builds the Capacity page from the latest advice, so that no request reads the history."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from aiohttp import web

from app.capacity.report import report
from app.capacity.sizing.ceiling import LoadLevel
from app.capacity.whatif.trials import in_words
from app.model.units import counted
from app.status.schedules import schedules
from app.web.charts.axes import DECIMAL
from app.web.charts.plots import Plot, Series, by_category
from app.web.inputs import parsed
from app.web.paging import PageQuery
from app.web.render import page, redirect
from app.web.services import SERVICES, Services

MAX_UPLOAD = 20_000_000
BLANK_FORM = {"set": "", "startup": "10s", "days": "30", "cores": "", "memory": "", "labels": ""}


def capacity_report(services: Services) -> dict[str, Any]:
    advisor, scaler = services.advisor, services.scaler
    figures = report(
        advisor.advice,
        advisor.recommendations,
        advisor.score,
        advisor.prewarmer,
        scaler.snapshot,
        services.settings.current,
    )
    return {
        **figures,
        "schedules": schedules(scaler.snapshot, scaler.plan, services.settings.current),
        "simulated": advisor.simulated,
        "fetch": services.demand.feeds.health.history,
        "notes": list(_notes(services)),
    }


def _notes(services: Services) -> Iterator[str]:
    health = services.demand.feeds.health
    if services.advisor.problem:
        yield services.advisor.problem
    if (fetch := health.history).repos_done < fetch.repos:
        yield (
            f"Past jobs are being fetched from GitHub: {fetch.fraction:.0%} done, with "
            f"{fetch.repos_done:,} of {counted(fetch.repos, 'repo')} complete."
        )
    if health.cron_unreadable:
        yield (
            "The forecast uses history alone for "
            f"{', '.join(health.cron_unreadable)}: reading cron lines needs `contents: read`."
        )


def capacity_page(
    request: web.Request, typed: Mapping[str, str] = {}, refusal: str | None = None
) -> web.Response:
    """Render the page. With a `refusal`, the what-if form shows it and what was `typed`."""
    services = request.app[SERVICES]
    figures, replays = capacity_report(services), services.advisor.replays
    form = {**dict.fromkeys(BLANK_FORM, ""), **typed} if refusal else BLANK_FORM | replays.form
    return page(
        request,
        "capacity.html",
        status=400 if refusal else 200,
        report=figures,
        paged=parsed(request.query, PageQuery).within(len(figures["sizing"])),
        load_charts={host["name"]: _load_chart(host["levels"]) for host in figures["hosts"]},
        applied=in_words(services.advisor.applied.latest),
        settings=services.settings.current,
        replay=replays.latest,
        upload=replays.upload,
        max_upload=MAX_UPLOAD,
        form=form,
        refusal=refusal,
    )


def back_to(
    request: web.Request, section: str, message: str | None = None, ok: bool = True
) -> web.Response:
    response = redirect(request, "/capacity", message, ok=ok)
    response.headers["Location"] += f"#{section}"
    return response


def _load_chart(levels: Sequence[LoadLevel]) -> Plot | None:
    if not levels:
        return None
    sure = [level.load if level.enough else None for level in levels]
    unsure = [None if level.enough else level.load for level in levels]
    series = [Series("Median load", sure, "accent", "columns")]
    if not all(level.enough for level in levels):
        series.append(Series("Too few samples", unsure, "muted", "columns"))
    ticks = [(slot + 0.5, str(level.jobs)) for slot, level in enumerate(levels)]
    names = [counted(level.jobs, "job") for level in levels]
    return by_category(
        "Load by jobs at once", series, names, ticks[:: len(ticks) // 13 + 1], DECIMAL
    )
