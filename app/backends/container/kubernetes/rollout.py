"""Chooses the official image's version. One Pod tries a new version before other Pods get it."""

import contextlib
import json
import logging
from pathlib import Path

from app.backends.container.kubernetes.status import Pod
from app.backends.container.launch import OFFICIAL_IMAGE
from app.files import write_atomically
from app.model.host import RejectedRelease
from app.model.instance import Instance, Phase

log = logging.getLogger(__name__)

_UNPULLED = ("ErrImagePull", "ImagePullBackOff")


class Rollout:
    def __init__(self, file: Path, pinned: str | None) -> None:
        self.rejected: RejectedRelease | None = None
        self._file = file
        self._proven: str | None = None  # A Pod of this version has listened.
        self._suspect: str | None = None  # Nodes may hold a broken image of this version.
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._proven, self._suspect = json.loads(file.read_bytes())
        self._wanted = pinned or self._proven or "latest"
        self._may_try = True
        self._trying: str | None = None  # This names the runner that tries the new version.
        # These are the uids of the Pods that failed with a new version.
        self._failed: set[str] = set()

    def want(self, version: str) -> None:
        """Ask for a version. Each call allows a rejected version one more try."""
        if version != self._wanted:
            self.rejected = self._trying = None
        self._wanted, self._may_try = version, True

    def image_for(self, runner: str | None) -> str:
        """Return the image for a new Pod. `runner` is None if the Pod will not run that image."""
        is_new = self._proven not in (None, self._wanted)
        if runner and is_new and self._may_try and not self._trying:
            self._trying = runner
        is_its_turn = not is_new or (runner and runner == self._trying)
        return f"{OFFICIAL_IMAGE}:{self._wanted if is_its_turn else self._proven}"

    def must_pull(self, image: str) -> bool:
        return image == f"{OFFICIAL_IMAGE}:{self._suspect}"

    def cannot_pull(self, pod: Pod) -> bool:
        """Tell whether the Pod cannot pull a new version, although the proven version would do."""
        repository, _, version = pod.image.rpartition(":")
        is_trial = pod.runner == self._trying or version == self._wanted
        is_new = repository == OFFICIAL_IMAGE and self._proven not in (None, version)
        return is_trial and is_new and (pod.problem or "").startswith(_UNPULLED)

    def observe(self, pod: Pod, instance: Instance) -> None:
        version = self._wanted
        if pod.image != f"{OFFICIAL_IMAGE}:{version}" or version in (self._proven, "latest"):
            return
        if instance.listened or instance.took_job:
            self._proven, self.rejected, self._trying = version, None, None
            self._save()
        elif self._proven and instance.phase is Phase.EXITED and pod.uid not in self._failed:
            if not (self.cannot_pull(pod) or instance.exit_code) or instance.ending:
                return  # The Pod was cut short or evicted, which says nothing about its image.
            last_words = instance.output.rpartition("\n")[2]
            cause = instance.problem or last_words or f"it exited with {instance.exit_code}"
            self.rejected = RejectedRelease(version, cause, self._proven)
            self._suspect, self._may_try = version, False
            self._failed.add(pod.uid)
            self._save()

    def stopped(self, runner: str) -> None:
        if runner == self._trying:
            self._trying = None

    def purge(self) -> None:
        self._file.unlink(missing_ok=True)

    def _save(self) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._file, json.dumps([self._proven, self._suspect]))
        except OSError as error:
            log.warning("Cannot record which runner version works: %s", error)
