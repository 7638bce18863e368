"""Collects the deadlines that a plan checks, so that the plan can say when to plan again."""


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
