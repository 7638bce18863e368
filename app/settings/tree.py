"""Defines the root of the settings tree, and the rules that span its sections."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import AfterValidator, Field, PrivateAttr, ValidationInfo, model_validator
from yarl import URL

from app.model.host import Platform
from app.model.labels import Labels, distinct
from app.settings.alerts import AlertSettings
from app.settings.downloads import DownloadSettings
from app.settings.fields import (
    Address,
    Choice,
    Duration,
    FilePath,
    Limit,
    ListenAddress,
    Live,
    RunnerPath,
    Section,
    Share,
    Size,
    StartUp,
    WatchedPath,
    WebUrl,
    matching,
)
from app.settings.hosts import THIS_MACHINE, Host, equal_shares
from app.settings.network import NetworkSettings
from app.settings.pools import Pool
from app.settings.priorities import PriorityRule

ADMISSION = "admission"  # This is the name of the job hooks' folder in a `root`.
MAX_LABELS = 100  # GitHub allows one runner this many labels.


def api_url_for(web_url: str) -> str:
    host = URL(web_url).host or ""
    if host in ("github.com", "www.github.com"):
        return "https://api.github.com"
    return f"https://api.{host}" if host.endswith(".ghe.com") else f"{web_url}/api/v3"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _at_least(seconds: float, text: str) -> Any:
    def check(value: float) -> float:
        if value < seconds:
            raise ValueError(f"must be {text} at least")
        return value

    return AfterValidator(check)


_NAME_RULE = "a name has up to 32 letters, digits, dashes and underscores"
Name = Annotated[str, matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}", _NAME_RULE)]
Interval = Annotated[Duration, _at_least(1, "1s")]


class GitHubSettings(Section):
    url: WebUrl = "https://github.com"
    """The address of github.com, a ghe.com site or an Enterprise Server."""
    api_url: WebUrl = Field(default_factory=lambda github: api_url_for(github["url"]))
    """The address of GitHub's API. By default it is derived from `url`."""
    app_id: int | None = Field(None, gt=0)
    """The App's id."""
    private_key_file: WatchedPath | None = None
    """A file that holds the App's private key, in PEM."""
    webhook_secret_file: WatchedPath | None = None
    """A file that holds the webhook secret. Without it, Stablehand only polls, and refuses every
    delivery."""

    @model_validator(mode="after")
    def _app_has_a_key(self) -> Self:
        if (self.app_id is None) != (self.private_key_file is None):
            raise ValueError("`app_id` and `private_key_file` go together")
        return self


class Poll(Section):
    interval: Live[Interval] = 15
    """The time between polls of a repo with open or recent work. It grows to fit the budget."""
    idle_interval: Live[Interval] = 60
    """The time between polls of any other repo. It also grows to fit the budget."""
    budget_share: Live[Share] = 0.5
    """The share of each installation's hourly quota that polling may use."""


class Admission(Section):
    mode: Live[Choice[Literal["off", "observe", "enforce"]]] = "off"
    """`off`, `observe` (log what would be held) or `enforce`."""
    max_concurrent: Live[Limit | None] = None
    """The most jobs at once on each machine. By default as many as fit by size, within any
    `ceiling`."""
    max_wait: Live[Duration] = 600
    """A held job is admitted after this long."""
    slot_ttl: Live[Interval] = 6 * 3600
    """A job loses its slot after holding it for this long."""
    dir: RunnerPath | None = None
    """The folder for this machine's slots and their log. By default `admission` in the first
    process host's `root`."""


class Prewarm(Section):
    enabled: Live[bool] = False
    """Add runners ahead of forecast bursts, once the forecast has proved itself."""
    lead: Live[Duration] = 3600
    """How long before a forecast burst the runners are added."""
    cooldown: Live[Duration] = 3600
    """The time between two prewarmed runners for one repo."""
    min_confidence: Live[Choice[Literal["medium", "high"]]] = "medium"
    """How confident the forecast must be: `medium` or `high`."""


class HistorySettings(Section):
    retention: Live[Annotated[Duration, _at_least(86400, "1d")]] = 90 * 86400
    """How long finished jobs, samples and decisions are kept."""
    backfill: Live[Duration] = 30 * 86400
    """How far back finished jobs are fetched for a new repo; 0 fetches none."""
    runner_logs: Live[Size] = 500 * 10**6
    """The most disk space for the logs of runners that are gone; 0 keeps none."""


class Settings(Section):
    state_dir: StartUp[FilePath] = Field(
        default_factory=lambda: platformdirs.user_state_path("stablehand"), validate_default=True
    )
    """The folder for the database and the tokens. By default the platform's place for state."""
    listen: StartUp[ListenAddress] = Address("127.0.0.1", 8470)
    """Where the page, the API and `/webhook` are served."""
    webhook_listen: StartUp[ListenAddress | None] = None
    """A second address that serves `/webhook` alone, for a tunnel."""
    token_file: StartUp[FilePath] = Field(default_factory=lambda root: root["state_dir"] / "token")
    """The file of the operator's token, by default `token` in `state_dir`. The first start makes
    it, with `read-token` beside it."""
    log_format: StartUp[Choice[Literal["text", "json"]]] = "text"
    """The format of the log: `text` or `json`."""
    public_url: WebUrl | None = None
    """Where browsers reach the page, if not at `listen`."""
    autoscale: Live[Choice[Literal["off", "dry-run", "live"]]] = "dry-run"
    """`off`, `dry-run` (record what would be done) or `live`."""
    stored_settings: bool = True
    """With `false`, stored settings are ignored, and only the file and the environment count."""
    public_queue: bool = False
    """Show the waiting jobs of public repos at `/public`, with no sign-in."""
    github: GitHubSettings = GitHubSettings()
    network: NetworkSettings = NetworkSettings()
    downloads: DownloadSettings = DownloadSettings()
    poll: Poll = Poll()
    hosts: dict[Name, Host] = Field(default_factory=dict)
    pools: dict[Name, Pool] = Field(default_factory=dict)
    priorities: Live[tuple[PriorityRule, ...]] = ()
    """Rules that put some jobs ahead of others. The first that matches counts."""
    admission: Admission = Admission()
    prewarm: Prewarm = Prewarm()
    alerts: AlertSettings = AlertSettings()
    history: HistorySettings = HistorySettings()
    # This is the config file's path, if that file holds a credential.
    _secret_config: Path | None = PrivateAttr(None)

    def model_post_init(self, context: Any) -> None:
        self._secret_config = (context or {}).get("secret_config") or None

    def hosts_of(self, pool: Pool) -> tuple[str, ...]:
        if pool.hosts is not None:
            return pool.hosts
        return tuple(
            name
            for name, host in self.hosts.items()
            if host.has_persistent_runners or not pool.persistent
        )

    def labels_for(self, pool: Pool, host: str, platform: Platform) -> Labels:
        """Return the labels with which a runner of `pool` on `host` is registered."""
        defaults = ("self-hosted", platform.os, platform.arch) if pool.default_labels else ()
        return distinct((*defaults, *pool.labels, *self.hosts[host].labels))

    def ceiling_of(self, host: str) -> int:
        """Return how many jobs of unknown size the host runs at once."""
        return self.hosts[host].ceiling or equal_shares(self.hosts_on(self.hosts[host].machine))

    def ceiling_on(self, machine: str = THIS_MACHINE, cores: int | None = None) -> int:
        """Return how many jobs of unknown size all the hosts on a machine run at once."""
        hosts = self.hosts_on(machine)
        shares = equal_shares(hosts, cores)
        return min(shares, sum(host.ceiling or shares for host in hosts)) or shares

    def hosts_on(self, machine: str | None) -> list[Host]:
        return [host for host in self.hosts.values() if host.machine == machine]

    def admission_dir(self, machine: str = THIS_MACHINE) -> Path | None:
        roots = filter(None, (host.runner_root for host in self.hosts_on(machine)))
        chosen = self.admission.dir if machine == THIS_MACHINE else None
        return chosen or next((root / ADMISSION for root in roots), None)

    @property
    def env_files(self) -> dict[str, Path]:
        """This maps the dotted key of each `env_file` setting to its path."""
        sections: dict[str, Iterable[tuple[str, Host | Pool]]]
        sections = {"hosts": self.hosts.items(), "pools": self.pools.items()}
        return {
            f"{kind}.{name}.env_file": section.env_file
            for kind, named in sections.items()
            for name, section in named
            if section.env_file
        }

    @property
    def watched_files(self) -> dict[str, Path]:
        """These files are read with the config, and read again when they change."""
        files = {
            "github.private_key_file": self.github.private_key_file,
            "github.webhook_secret_file": self.github.webhook_secret_file,
            "network.proxy_file": self.network.proxy_file,
            "network.ca_file": self.network.ca_file,
            "alerts.urls_file": self.alerts.urls_file,
            "alerts.heartbeat_url_file": self.alerts.heartbeat_url_file,
        }
        return {key: path for key, path in files.items() if path} | self.env_files

    @property
    def secret_paths(self) -> list[Path]:
        """No job may reach these paths. The files of `[network]` are exempt, as jobs get them."""
        watched = self.watched_files.items()
        files: list[Path | None] = [path for key, path in watched if not key.startswith("network.")]
        files += [path for host in self.hosts.values() for path in host.secret_paths]
        files.append(self._secret_config)
        return [self.state_dir, self.token_file, *(_real(file) for file in files if file)]

    @model_validator(mode="after")
    def _pools_have_hosts(self) -> Self:
        for name, pool in self.pools.items():
            if not self.hosts_of(pool):
                kind = "process host" if pool.persistent else "host"
                raise ValueError(f"pools.{name}: it has no {kind}; add a [hosts.NAME] section")
            for host in self.hosts_of(pool):
                self._check_placement(name, pool, host)
        return self

    def _check_placement(self, name: str, pool: Pool, host_name: str) -> None:
        host = self.hosts.get(host_name)
        if host is None:
            known = ", ".join(self.hosts) or "none"
            raise ValueError(f"pools.{name}.hosts: no host is named {host_name!r} (known: {known})")
        if pool.persistent and not host.has_persistent_runners:
            raise ValueError(f"pools.{name}.hosts: persistent runners need a process host")
        if not 1 <= len(self.labels_for(pool, host_name, Platform())) <= MAX_LABELS:
            raise ValueError(f"pools.{name}.labels: a runner needs 1 to {MAX_LABELS} labels")

    @model_validator(mode="after")
    def _jobs_are_isolated(self, info: ValidationInfo) -> Self:
        if (info.context or {}).get("runs_jobs", True):
            for name in (name for pool in self.pools.values() for name in self.hosts_of(pool)):
                if risk := self.hosts[name].missing_isolation():
                    raise ValueError(f"hosts.{name}: {risk}")
        return self

    @model_validator(mode="after")
    def _a_group_has_one_root(self) -> Self:
        first: dict[object, tuple[str, Path]] = {}
        for name, host in self.hosts.items():
            if (group := host.job_group) and host.runner_root:
                other, root = first.setdefault((host.machine, group), (name, host.runner_root))
                if root != host.runner_root:
                    raise ValueError(
                        f"hosts.{name}: it shares the users of %{group} with host {other}, "
                        "so give both the same `root`, which records who has each user"
                    )
        return self

    @model_validator(mode="after")
    def _jobs_stay_clear_of_secrets(self) -> Self:
        reachable = [("admission.dir", self.admission.dir)] if self.admission.dir else []
        for name, host in self.hosts.items():
            reachable += [(f"hosts.{name}.{key}", path) for key, path in host.paths_open_to_jobs]
        # In these folders a job is an ordinary user, so the config file's mode keeps the job out.
        # A container's root, for example, would ignore the mode.
        mode_protects = {"admission.dir"} | {
            f"hosts.{name}.root" for name, host in self.hosts.items() if host.runner_root
        }
        config = self._secret_config and _real(self._secret_config)
        for key, path in reachable:
            for secret in self.secret_paths:
                if secret == config and key in mode_protects:
                    continue
                if path.is_relative_to(secret) or secret.is_relative_to(path):
                    raise ValueError(f"{key}: jobs reach {path}, so keep it apart from {secret}")
        return self
