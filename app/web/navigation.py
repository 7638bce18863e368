"""Lists the pages in groups, for the navigation and for the search box."""

from typing import NamedTuple


class Destination(NamedTuple):
    name: str
    path: str
    keywords: str = ""  # A search for one of these words also finds the page.
    below: tuple[str, ...] = ()  # Paths that start with one of these belong to the page too.


GROUPS = {
    "Now": (
        Destination("Overview", "/", "status problems"),
        Destination("Queue", "/queue", "waiting running"),
        Destination("Runners", "/runners", "hosts machines drain", ("/runners/", "/hosts/")),
        Destination("Decisions", "/decisions", "log scaler"),
    ),
    "History": (
        Destination("Finished jobs", "/history", "history failures"),
        Destination("Workflows", "/workflows", "trends sizes", ("/workflow",)),
        Destination("Usage and cost", "/usage", "minutes price billing csv"),
    ),
    "Tuning": (
        Destination("Capacity", "/capacity", "advice forecast what-if", ("/capacity/",)),
        Destination("Schedules", "/schedules", "warm", ("/capacity/schedule", "/schedules/")),
        Destination("Caches", "/caches", "downloads", ("/caches/",)),
    ),
    "Admin": (
        Destination("Doctor", "/doctor", "checks health"),
        Destination("Alerts", "/alerts", "notifications slack email ntfy", ("/alerts/",)),
        Destination("GitHub", "/github", "app webhooks polling installations"),
        Destination("Settings", "/settings", "config"),
    ),
}
PAGES = [page for pages in GROUPS.values() for page in pages]


def page_at(path: str) -> Destination | None:
    """Return the page that `path` belongs to. The longest matching prefix decides."""
    exact = next((page for page in PAGES if page.path == path), None)
    prefixes = {prefix: page for page in PAGES for prefix in page.below if path.startswith(prefix)}
    return exact or prefixes.get(max(prefixes, key=len, default=""))
