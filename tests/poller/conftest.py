from tests.support.feeds import feeds, stopped  # noqa: F401
