"""Plots the queue of the whole fleet over time."""

from app.capacity.sampler import INTERVAL, figures
from app.store.periods import queue_peaks
from app.web.charts.axes import TimeRange
from app.web.charts.plots import Plot, Series, over_time
from app.web.services import Services


async def queue_plot(services: Services, during: TimeRange) -> Plot:
    peaks = await queue_peaks(services.database, during.start, during.end, during.slot_length)
    # The next sample may be a minute away, and the plot must agree with the figures beside it.
    snapshot, plan = services.scaler.snapshot, services.scaler.plan
    if during.end > snapshot.now - INTERVAL:
        peaks.append((during.end, *figures(snapshot, plan, services.admission.holds)[:2]))
    queued = during.peaks((at, queued) for at, queued, _ in peaks)
    running = during.peaks((at, running) for at, _, running in peaks)
    series = [Series("Waiting", queued, "warn"), Series("Running", running)]
    return over_time("Jobs on all hosts", during, series)
