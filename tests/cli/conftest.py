import pytest

from tests.support.cli import Cli


@pytest.fixture
def cli(tmp_path):
    config = tmp_path / "stablehand.toml"
    config.write_text('state_dir = "state"\n')
    return Cli(config)
