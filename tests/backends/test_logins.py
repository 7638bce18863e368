import json

import pytest

from app.backends.container.docker.logins import login_for
from app.scaler.hosts.backend import BackendError

HELPER = """#!/bin/sh
read -r server
[ "$server" = https://index.docker.io/v1/ ] && echo '{"Username": "hub", "Secret": "s"}'
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "config.json"


async def test_a_login_goes_to_its_own_registry_alone(config):
    assert await login_for("registry.example/ci") is None
    config.write_text(json.dumps({"auths": {"registry.example": {"auth": "YTpi"}}}))
    assert await login_for("registry.example/ci:1") == {"username": "a", "password": "b"}
    for other in ("registry.example:5000/ci", "other.example/registry.example", "registry.example"):
        assert await login_for(other) is None


async def test_a_credential_helper_is_asked(config):
    config.write_text(json.dumps({"credsStore": "test"}))
    assert await login_for("acme/ci") is None  # it is not installed
    helper = config.with_name("docker-credential-test")
    helper.write_text(HELPER)
    helper.chmod(0o755)
    assert await login_for("docker:dind") == {"username": "hub", "password": "s"}
    assert await login_for("registry.example/ci") is None


async def test_a_damaged_file_is_named_and_not_quoted(config):
    config.write_bytes(b'{"auths": "hunter2\xff')
    with pytest.raises(BackendError, match=str(config)) as refusal:
        await login_for("acme/ci")
    assert "hunter2" not in str(refusal.value)
