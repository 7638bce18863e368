"""Finds pools that can take each other's jobs, since GitHub matches by labels alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations

from app.model.directory import Repo
from app.model.labels import Labels, fits, folded, read_only
from app.model.problem import CheckResult, note, warning
from app.model.spec import Lifecycle
from app.planner.routing.matching import Catalog, PoolCandidate
from app.planner.snapshot import Snapshot
from app.settings import Pool

_REPOS_NAMED = 3
_NAME_A_LABEL = "Name a pool's own label in each `runs-on`."
_DROP_DEFAULTS = "Or set `default_labels = false` on a pool that must not get such jobs."


def examine(catalog: Catalog, repos: list[Repo], snapshot: Snapshot) -> Iterator[CheckResult]:
    yield from _nested(catalog, repos)
    asked = _asked_for(repos, snapshot)
    for topic, others, shared in (
        ("shared", "", _shared_between_pools(catalog, repos)),
        ("adopted", "adopted runners and ", _shared_with_adopted(catalog, snapshot)),
    ):
        for labels, pools in shared.items():
            own = [label for label in labels if label not in read_only(labels)]
            takers = f"{others}{'pools' if len(pools) > 1 else 'pool'} {_listed(sorted(pools))}"
            yield note(
                "overlap",
                f"{topic}:{','.join(labels)}",
                f"A job that asks only for `{', '.join(own or labels[:1])}` fits {takers}.",
                _NAME_A_LABEL if own else f"{_NAME_A_LABEL} {_DROP_DEFAULTS}",
                detail=_who_asks(labels, pools, catalog, asked),
            )


def _asked_for(repos: list[Repo], snapshot: Snapshot) -> list[tuple[str, Labels]]:
    """Return each repo's name with each label set of its unfinished and its past jobs."""
    asked = {(job.repo_id, job.labels) for job in snapshot.jobs}
    asked |= {(kind.repo_id, profile.labels) for kind, profile in snapshot.profiles.items()}
    names = {repo.id: repo.name for repo in repos}
    return sorted((names[id], labels) for id, labels in asked if id in names)


def _shared_between_pools(catalog: Catalog, repos: list[Repo]) -> dict[Labels, set[str]]:
    """Return the pools that have only some of their labels in common, by those labels."""
    found = defaultdict[Labels, set[str]](set)
    for one, other in combinations(catalog.candidates.values(), 2):
        if _within(one, other) or _within(other, one):
            continue
        common = max((_common(one, each) for each in other.labels_on.values()), key=len, default=())
        if common and any(one.pool.serves(r.name) and other.pool.serves(r.name) for r in repos):
            found[common] |= {one.name, other.name}
    return found


def _shared_with_adopted(catalog: Catalog, snapshot: Snapshot) -> dict[Labels, set[str]]:
    """A pool whose own labels are all on an adopted runner is meant to share that runner's jobs."""
    found = defaultdict[Labels, set[str]](set)
    adopted = ((r.target, r.labels) for r in snapshot.runners if r.kind is Lifecycle.ADOPTED)
    for target, labels in dict.fromkeys(adopted):
        repos = snapshot.directory.repos_of(target)
        for name, candidate in catalog.candidates.items():
            common, pool = _common(candidate, labels), candidate.pool
            is_meant = folded(pool.labels) <= folded(labels)
            if common and not is_meant and any(pool.serves(repo.name) for repo in repos):
                found[common].add(name)
    return found


def _common(candidate: PoolCandidate, labels: Labels) -> Labels:
    """Return the most labels that one of a pool's runners has in common with `labels`."""
    common = (folded(own) & folded(labels) for own in candidate.labels_on.values())
    most = max(common, key=len, default=frozenset[str]())
    return tuple(sorted(most, key=lambda label: (label != "self-hosted", label)))


def _who_asks(
    labels: Labels, pools: set[str], catalog: Catalog, asked: list[tuple[str, Labels]]
) -> str:
    """Name the repos whose jobs ask for no more than `labels`, and the pool that they go to."""
    askers = defaultdict[tuple[Labels, str], list[str]](list)
    for repo, wanted in asked:
        if fits(wanted, labels):
            serving = [each.name for each in catalog.fitting(wanted) if each.pool.serves(repo)]
            if pools.intersection(serving):
                askers[wanted, serving[0]].append(repo)
    if not askers:
        return ""
    (wanted, first), repos = max(askers.items(), key=lambda item: len(item[1]))
    rest = [f"{len(repos) - _REPOS_NAMED} more"] if len(repos) > _REPOS_NAMED else []
    return (
        f"Jobs of {_listed([*repos[:_REPOS_NAMED], *rest])} ask for `{', '.join(wanted)}`, and "
        f"pool {first} is tried first."
    )


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _nested(catalog: Catalog, repos: list[Repo]) -> Iterator[CheckResult]:
    """Find pools whose labels are all on another pool's runners."""
    for narrow, wide in permutations(catalog.candidates.values(), 2):
        shared = [r for r in repos if narrow.pool.serves(r.name) and wide.pool.serves(r.name)]
        if not shared or not _within(narrow, wide):
            continue
        topic = f"{narrow.name}:{wide.name}"
        headline = f"Jobs for pool {narrow.name} can also take runners of pool {wide.name}."
        fix = (
            f"To keep them apart, give pool {narrow.name} a label of its own for its jobs to name."
        )
        if _admits_more(narrow.pool, wide.pool, shared):
            detail = f"Pool {wide.name} is stricter, and fails the jobs that it does not allow."
            yield warning("overlap", topic, headline, fix, detail=detail)
        elif not _within(wide, narrow):
            yield note("overlap", topic, headline, fix)
        elif narrow.name < wide.name and not _admits_more(wide.pool, narrow.pool, shared):
            both = f"Pools {narrow.name} and {wide.name}"
            yield note("overlap", topic, f"{both} offer the same labels to the same repos.", fix)


def _within(narrow: PoolCandidate, wide: PoolCandidate) -> bool:
    offered = [folded(labels) for labels in wide.labels_on.values()]
    return any(folded(own) <= other for own in narrow.labels_on.values() for other in offered)


def _admits_more(lax: Pool, strict: Pool, repos: list[Repo]) -> bool:
    if not strict.allow_public and not any(repo.private for repo in repos):
        return False  # The strict pool registers no runner that these public repos could use.
    events = strict.events is not None and not set(lax.events or ["*"]) <= set(strict.events)
    branches = strict.branches is not None and not set(lax.branches or "*") <= set(strict.branches)
    return events or branches or lax.fork_trust > strict.fork_trust
