"""Looking into folders that a daemon is changing."""

import glob


def matches(folder, pattern):
    """Unlike `Path.glob`, this survives a folder that is removed while it looks."""
    found = glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    return [folder / path for path in found]
