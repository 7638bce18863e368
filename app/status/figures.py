"""Formats sizes and estimates, in the same way for a page and for the terminal."""

from collections.abc import Sequence

from app.model.units import duration_text, size_text

LONGEST_SOURCE = 160

_SOURCES = {
    "pool": "set by its pool",
    "host": "set by its host",
    "learned": "learned from earlier runs",
    "share": "an equal share of the host",
}


def as_code(name: str) -> str:
    """Put a name in backticks. A backtick within the name would end the code too early."""
    return "`" + name.replace("`", "'") + "`"


def cpus_text(cpus: float) -> str:
    figure = f"{round(cpus, 2):g}"
    return f"{figure} {'CPU' if figure == '1' else 'CPUs'}"


def eta_text(range_s: Sequence[float]) -> str:
    """Format a range of seconds until a start, rounded to suit an estimate."""
    low, high = (_roughly(seconds) for seconds in range_s)
    if range_s[1] < 60 or range_s[0] < 30:
        return "within a minute" if range_s[1] < 60 else f"within {high}"
    return f"in about {high}" if low == high else f"in {low} to {high}"


def job_size_text(cpus: float | None, memory_bytes: int | None, source: str | None = None) -> str:
    figures = [cpus and cpus_text(cpus), memory_bytes and size_text(memory_bytes)]
    known = " and ".join(str(figure) for figure in figures if figure)
    return f"{known}, {_SOURCES[source]}" if known and source else known


def usage_text(cpu_s: float | None, peak_memory_bytes: int | None) -> str:
    figures = [] if cpu_s is None else [f"{duration_text(cpu_s)} of CPU time"]
    if peak_memory_bytes is not None:
        figures.append(f"{size_text(peak_memory_bytes)} of memory at its peak")
    return ", and ".join(figures)


def downloads_text(cached_bytes: int, fetched_bytes: int) -> str:
    cached, fetched = size_text(cached_bytes), size_text(fetched_bytes)
    if cached_bytes and fetched_bytes:
        return f"{cached} came from the host's disk, and {fetched} from the network."
    if cached_bytes:
        return f"All {cached} came from the host's disk."
    return f"All {fetched} came from the network." if fetched_bytes else ""


def share_text(share: float) -> str:
    """Format a share as a percentage, which is 0% only for none and 100% only for all."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def shortened(source: str) -> str:
    """Cut the middle out of a long address, since its two ends name its host and its file."""
    half = LONGEST_SOURCE // 2
    return source if len(source) <= LONGEST_SOURCE else f"{source[:half]}...{source[-half:]}"


def _roughly(seconds: float) -> str:
    step = 60 if seconds < 3600 else 600
    return duration_text(max(1, round(seconds / step)) * step)
