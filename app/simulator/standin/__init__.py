"""The stand-in runner's programs, which are packed into its `bin/` folder.

They run on any Python from 3.9 on, and import each other only relatively. To start fast they import
little, and so use `os.path` and `os.posix_spawn` in place of pathlib and subprocess.
"""
