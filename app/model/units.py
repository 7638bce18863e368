"""Formats durations, sizes and counts for people to read."""

_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_SIZE_UNITS = (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3))


def duration_text(seconds: float, parts: int = 2) -> str:
    """Format 90 seconds as `1m30s`, keeping only the `parts` largest units."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    left = max(0, round(seconds))
    words: list[str] = []
    for unit, length in _TIME_UNITS:
        count, left = divmod(left, length)
        if count or words:
            words.append(f"{count}{unit}" if count else "")
    return "".join(words[:parts]) or "0s"


def size_text(size: float) -> str:
    for unit, length in _SIZE_UNITS:
        if size >= length:
            return f"{round(size / length, 1):g}{unit}"
    return f"{size:.0f}B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
