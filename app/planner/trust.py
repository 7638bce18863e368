"""Whether a pool may serve a job: trust, permissions and runner groups."""

from collections.abc import Sequence

from app.model.job import Run
from app.model.labels import Labels
from app.model.roster import RUNNER_PERMISSION, Installation, Repo, RunnerGroup
from app.planner.matching import Catalog, Offer
from app.planner.result import Cause, Wait
from app.planner.snapshot import Snapshot
from app.settings import Pool, Settings

NOTHING_TO_DO = "Nothing to do."


class Router:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self.catalog = Catalog(settings, snapshot.hosts)
        self._snapshot = snapshot
        self._bars: dict[tuple[str, int | None], Wait | None] = {}

    def offers(
        self, repo: Repo, labels: Labels, run: Run | None
    ) -> tuple[Sequence[Offer], Wait | None]:
        """The pools that may serve a job, best first, and the refusal of the best that may not."""
        allowed: tuple[Offer, ...] = ()
        refusal = None
        for offer in self.catalog.fitting(labels):
            if not offer.pool.serves(repo.name):
                continue
            if bar := self.repo_bar(offer, repo) or _run_bar(offer, run):
                refusal = refusal or bar
            else:
                allowed += (offer,)
        return allowed, refusal

    def repo_bar(self, offer: Offer, repo: Repo) -> Wait | None:
        """Why a pool whose `repos` name this repo still cannot serve it."""
        if not repo.private and not offer.pool.allow_public:
            return Wait(
                Cause.REFUSED,
                f"{repo.name} is public, and pool {offer.name} serves only private repos.",
                f"If strangers' code may run there, set pools.{offer.name}.allow_public = true.",
                offer.name,
            )
        key = (offer.name, repo.installation_id)
        if key not in self._bars:
            installation = self._snapshot.roster.installation_of(repo)
            self._bars[key] = _installation_bar(offer, installation) or self._group_bar(offer, repo)
        return self._bars[key] or (self._outside_group(offer, repo) if offer.org else None)

    def _group(self, offer: Offer, repo: Repo) -> RunnerGroup | str | None:
        return self._snapshot.groups.get((offer.name, repo.installation_id or 0))

    def _group_bar(self, offer: Offer, repo: Repo) -> Wait | None:
        if not offer.org:
            return None
        group = self._group(offer, repo)
        if group is None:
            detail = f"The runner group of pool {offer.name} has not been read yet."
            return Wait(Cause.UNKNOWN, detail, NOTHING_TO_DO, offer.name)
        if isinstance(group, str):
            return Wait(Cause.LAUNCH_FAILING, group, "Run `stablehand doctor`.", offer.name)
        siblings = self._snapshot.roster.repos_of(repo.target(offer.pool.scope))
        return _group_too_wide(offer, group, siblings)

    def _outside_group(self, offer: Offer, repo: Repo) -> Wait | None:
        group = self._group(offer, repo)
        if not isinstance(group, RunnerGroup) or group.admits(repo):
            return None
        setting = "Repository access" if repo.private else "Allow public repositories"
        return Wait(
            Cause.REFUSED,
            f"Runner group {group.name} does not admit {repo.name}.",
            f'Change "{setting}" in that group\'s settings on GitHub.',
            offer.name,
        )


def group_of(pool: Pool, groups: list[RunnerGroup]) -> RunnerGroup | str:
    """The pool's among an organization's groups, of which the default is first, or why none is."""
    wanted = pool.runner_group or ""
    found = next((g for g in groups if wanted.casefold() in ("", g.name.casefold())), None)
    known = ", ".join(group.name for group in groups) or "none"
    return found or f"There is no runner group {wanted or 'at all'} (known: {known})."


def _installation_bar(offer: Offer, installation: Installation | None) -> Wait | None:
    permission = RUNNER_PERMISSION[offer.pool.scope]
    if installation is None:
        detail = "No installation of the App is known to cover this repo."
        return Wait(Cause.UNKNOWN, detail, "If this lasts, install the App on it.", offer.name)
    if installation.suspended:
        detail = f"The App is suspended on {installation.account}."
        step = "Unsuspend it on GitHub."
    elif offer.org and not installation.is_org:
        detail = f"{installation.account} is a personal account, so it has no organization runners."
        step = 'Add a pool with scope = "repo".'
    elif not installation.may(permission, "write"):
        detail = f"The App lacks `{permission}: write` on {installation.account}."
        step = "Add that permission to the App, and accept it on the installation."
    else:
        return None
    return Wait(Cause.UNSERVED, detail, step, offer.name)


def _group_too_wide(offer: Offer, group: RunnerGroup, repos: list[Repo]) -> Wait | None:
    """Any repo that the group admits can take the pool's runners, so it must admit no other."""
    pool = offer.pool
    for repo in repos:
        wanted = pool.serves(repo.name) and (repo.private or pool.allow_public)
        if not wanted and not repo.archived and group.admits(repo):
            setting = "allow_public" if pool.serves(repo.name) else "repos"
            return Wait(
                Cause.REFUSED,
                f"Runner group {group.name} also admits {repo.name}, which pool {offer.name} "
                "must not serve.",
                f"Narrow the group on GitHub, or widen pools.{offer.name}.{setting}.",
                offer.name,
            )
    return None


def _run_bar(offer: Offer, run: Run | None) -> Wait | None:
    name, pool = offer.name, offer.pool
    if run is None:
        if pool.allow_forks and pool.events is None:
            return None
        detail = "Its run has not been read yet, so it is not known whose code it runs."
        return Wait(Cause.UNKNOWN, detail, "If this lasts, see the GitHub page.", name)
    if run.from_fork and not pool.allow_forks:
        detail = f"It runs code from a fork, which pool {name} does not allow."
        step = f"If strangers' code may run there, set pools.{name}.allow_forks = true."
    elif pool.events is not None and run.event not in pool.events:
        detail = f"Its event is {run.event}, and pool {name} serves {', '.join(pool.events)}."
        step = f"Add {run.event} to pools.{name}.events, or use another pool."
    else:
        return None
    return Wait(Cause.REFUSED, detail, step, name)
