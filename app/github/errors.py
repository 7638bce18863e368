"""These errors say why a call to GitHub failed. The text of each is a sentence for people."""

from app.model.health import ErrorCategory
from app.retry import RetryableError


class GitHubError(RetryableError):
    subject = "github"
    headline = "A request to GitHub failed."
    next_step = "Check `github.url` and `github.app_id`."

    def __init__(self, sentence: str, status: int | None = None, retry_in: float = 0.0) -> None:
        super().__init__(sentence)
        self.status = status  # This is None if GitHub gave no answer, or was not asked.
        self.retry_in = retry_in


class Unavailable(GitHubError):
    """GitHub gave no usable answer. A write may have taken effect all the same."""

    kind = ErrorCategory.DOWN
    headline = "GitHub is down, or cannot be reached."
    next_step = "If GitHub's status page shows nothing, check this machine's network and proxy."


class TimedOut(Unavailable):
    """GitHub was reached, but one side gave up waiting for the answer."""


class RateLimited(GitHubError):
    kind = ErrorCategory.LIMITING
    headline = "GitHub is limiting our requests."
    next_step = "If this recurs, lower `poll.budget_share`, and let no other program use this App."


class QuotaSpent(RateLimited):
    """The hourly quota is gone, or what is left of it is kept for more urgent calls."""

    longest_retry = 60.0  # A try costs nothing, and the quota can be back at any moment.


class BadCredentials(GitHubError):
    subject = "credentials"
    kind = ErrorCategory.CREDENTIALS
    headline = "GitHub does not accept the App's key."
    next_step = "The App's settings page on GitHub shows its id, and makes a new key."


class Declined(GitHubError):
    """GitHub said no to this call, which therefore had no effect."""


class MissingPermission(Declined):
    kind = ErrorCategory.PERMISSION


class NotFound(Declined):
    pass


class NameTaken(GitHubError):
    pass


class RunnerBusy(GitHubError):
    pass
