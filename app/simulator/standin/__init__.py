"""The stand-in runner's programs, which are packed into its `bin/` folder.

They run on any Python from 3.9 on, import little so as to start fast, and import each other only
relatively. For the same reason they use `os.path` and `os.posix_spawn`.
"""
