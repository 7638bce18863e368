"""Deadlines that a plan looked at, so that it can say when it needs another look."""


class Timers:
    def __init__(self, now: float) -> None:
        self.now = now
        self.next_at: float | None = None

    def passed(self, deadline: float) -> bool:
        if self.now >= deadline:
            return True
        if self.next_at is None or deadline < self.next_at:
            self.next_at = deadline
        return False
