"""The rule by which a job's labels fit a runner's."""

import re
from collections.abc import Iterable
from functools import lru_cache

Labels = tuple[str, ...]

MAX_LABELS = 100  # GitHub gives a runner no more labels than this.

_DEFAULTS = {"self-hosted", "linux", "macos", "windows", "x64", "arm", "arm64"}
_HOSTED_IMAGE = re.compile(r"(ubuntu|windows|macos)-(latest|slim|\d[\d.]*)(-[\w-]+)?")


@lru_cache(maxsize=4096)
def folded(labels: Labels) -> frozenset[str]:
    return frozenset(label.casefold() for label in labels)


@lru_cache(maxsize=4096)
def routable(labels: Labels) -> bool:
    """Return False for a job that names only a runner group, or has an unevaluated `runs-on`."""
    return bool(labels) and not any("${{" in label for label in labels)


@lru_cache(maxsize=16384)
def fits(job_labels: Labels, runner_labels: Labels) -> bool:
    return folded(job_labels) <= folded(runner_labels) and routable(job_labels)


def github_hosted(labels: Labels) -> bool:
    """Return whether these labels name one of GitHub's own images."""
    return len(labels) == 1 and bool(_HOSTED_IMAGE.fullmatch(labels[0].casefold()))


def read_only(labels: Labels) -> Labels:
    """Return those of the labels that are GitHub's defaults, which cannot be taken off a runner."""
    return tuple(label for label in labels if label.casefold() in _DEFAULTS)


def distinct(labels: Iterable[str]) -> Labels:
    """Drop repeats in any letter case, keeping the first spelling."""
    spellings: dict[str, str] = {}
    for label in labels:
        spellings.setdefault(label.casefold(), label)
    return tuple(spellings.values())
