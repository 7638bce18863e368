from tests.backends.engines import *  # noqa: F403
