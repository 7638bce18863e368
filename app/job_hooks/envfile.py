"""Adds and removes Stablehand's block of lines in a runner's `.env`.

The runner lets later lines win, so the block goes last and the user's own lines are never edited.
Removing the block restores the file exactly.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from app.job_hooks.folder import Folder

# Each row has the runner's variable for a hook, our script for that hook, and the variable in which
# our script finds the user's own hook.
HOOKS = (
    ("ACTIONS_RUNNER_HOOK_JOB_STARTED", "job-started.sh", "STABLEHAND_NEXT_JOB_STARTED"),
    ("ACTIONS_RUNNER_HOOK_JOB_COMPLETED", "job-completed.sh", "STABLEHAND_NEXT_JOB_COMPLETED"),
)

_BEGIN = "# Added by `stablehand hooks install`"
_END = "# End of Stablehand's lines"
_INHERITED = "STABLEHAND_INHERITED_"
_NEW_FILE = ", as was this file"
_NEW_BREAK = ", as was the line break above"
_BLOCK = re.compile(
    rf"(?P<before>\n)?{_BEGIN}(?P<note>[^\r\n]*)\r?\n(?P<lines>.*?){_END}(\r?\n)?", re.DOTALL
)
_OUR_LINE = re.compile(rf"^(STABLEHAND_\w+|{HOOKS[0][0]}|{HOOKS[1][0]})=.*\n", re.MULTILINE)


def variables(text: str | None) -> dict[str, str]:
    """Parse `.env` as the runner does, which gives quotes and comments no special meaning."""
    lines = re.split(r"[\r\n]+", (text or "").removeprefix("\ufeff"))
    return {key: value for key, is_set, value in (x.partition("=") for x in lines) if is_set}


def scripts_named(text: str | None) -> Path | None:
    """Return the folder of the hooks that our block names, even if a later line overrides it."""
    block = _BLOCK.search(text or "")
    script = variables(block["lines"]).get(HOOKS[0][0]) if block else None
    return Path(script).parent if script else None


def has_hooks(text: str | None, shared: Folder, scripts: Path) -> bool:
    return _ours(shared, scripts).items() <= variables(text).items()


def last_inherited(text: str | None) -> dict[str, str]:
    """Return the hooks that were set in the runner's own environment at the last install."""
    kept = variables(text)
    return {name: kept[_INHERITED + name] for name, *_ in HOOKS if _INHERITED + name in kept}


def with_hooks(
    text: str | None, shared: Folder, scripts: Path, inherited: Mapping[str, str]
) -> str:
    """Return `text` with our block at its end. `inherited` is the runner's own environment."""
    theirs = without_hooks(text)
    added = _ours(shared, scripts)
    for name, script, successor in HOOKS:
        hook = {**inherited, **variables(theirs)}.get(name)
        if hook and hook not in (added[name], str(shared.scripts / script)):
            added[successor] = hook
        if inherited.get(name):
            added[_INHERITED + name] = inherited[name]
    unfinished = bool(theirs) and not (theirs or "").endswith("\n")
    note = _NEW_FILE if theirs is None else _NEW_BREAK if unfinished else ""
    block = [_BEGIN + note, *(f"{key}={value}" for key, value in added.items()), _END]
    return (theirs or "") + "\n" * unfinished + "\n".join(block) + "\n"


def without_hooks(text: str | None) -> str | None:
    """Return `text` without our block, or None if the file was created only for the block."""
    block = _BLOCK.search(text or "")
    if text is None or block is None:
        return text
    above = text[: block.start()]
    below = _OUR_LINE.sub("", block["lines"]) + text[block.end() :]
    if below or block["note"] != _NEW_BREAK:
        above += block["before"] or ""
    return above + below or (None if block["note"] == _NEW_FILE else "")


def _ours(shared: Folder, scripts: Path) -> dict[str, str]:
    hooks = {name: str(scripts / script) for name, script, _ in HOOKS}
    return hooks | {"STABLEHAND_ADMISSION_DIR": str(shared.path)}
