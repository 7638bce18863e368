import pytest

from app.scaler.hosts.known import KnownHost, KnownHosts
from app.settings import Settings

HOSTS = [
    {},
    {"root": "/opt/runners", "run_as": "%jobs", "finish_timeout": "5m"},
    {"ssh": "ci@mini", "ssh_config_file": "/etc/ssh/other", "root": "~/runners"},
    {"backend": "docker", "url": "https://engine:2376", "tls_dir": "/etc/tls", "ceiling": 3},
    {"backend": "kubernetes", "kubeconfig": "/etc/kube", "namespace": "ci", "ceiling": 9},
]


@pytest.mark.parametrize("written", HOSTS)
def test_a_host_is_remembered_with_its_address_and_without_its_secrets(tmp_path, written):
    tree = {"hosts": {"one": {**written, "env": {"TOKEN": "hunter2"}}}}
    host = Settings.model_validate(tree).hosts["one"]
    known = KnownHosts(tmp_path)
    known.remember(KnownHost.of("one", "site", host))
    known.save()
    [former] = KnownHosts(tmp_path).former({}, {})
    assert (former, former.host.address) == (*known.hosts, host.address)
    assert "hunter2" not in (tmp_path / "hosts.json").read_text()
