import pytest
from pydantic import ValidationError

from app.settings.hosts import DockerHost


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"dind": True, "gpus": [0]}, "a `container:` job would get no GPU"),
        ({"ssh": "ci@server", "url": "https://server:2376"}, "a unix:// socket on that machine"),
        ({"registry_mirror": "https://mirror.test"}, "is for `dind`"),
        ({"dind_mtu": 1400}, "is for `dind`"),
        ({"dind": True, "dind_mtu": 14}, "576"),
        ({"caches": ["/var/lib/docker/"]}, "needs `dind`"),
        ({"caches": [".npm"]}, "like ~/.npm"),
        ({"caches": ["$HOME/.npm"]}, "like ~/.npm"),
        ({"caches": ["~/x/../bin"]}, "like ~/.npm"),
        ({"caches": ["/home/runner"]}, "the runner's own files"),
        ({"caches": ["/opt"]}, "the runner's own files"),
        ({"caches": ["~/.cache", "/home/runner/.cache/pip"]}, "already holds"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(given, words):
    with pytest.raises(ValidationError, match=words):
        DockerHost(backend="docker", **given)
