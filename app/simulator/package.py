"""Packs the stand-in runner in the real one's layout. The same inputs give the same bytes."""

import gzip
import importlib.util
import io
import marshal
import random
import shlex
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath

SOURCES = Path(__file__).with_name("standin")
SYSTEM_PYTHON = "/usr/bin/python3"
PADDING_IN_BIN = 300
# The shebang names the interpreter directly, so that the process takes the script's name.
PROGRAM = """\
#!{interpreter} -ISB
import os, sys
folder = os.path.dirname(os.path.realpath(__file__))
sys.path.insert(0, folder)
from standin.{module} import main
sys.exit(main(os.path.dirname(folder)))
"""


@cache
def shared_interpreter() -> str:
    """Return the system's Python if it is new enough, since other users may not reach ours."""
    check = [SYSTEM_PYTHON, "-ISc", "import sys; sys.exit(sys.version_info < (3, 9))"]
    usable = Path(SYSTEM_PYTHON).exists() and not subprocess.run(check, check=False).returncode
    return SYSTEM_PYTHON if usable else sys.executable


@cache
def machine_node() -> Path | None:
    """Return Node's own file. What is on PATH may be a shim that needs its user's HOME."""
    if not shutil.which("node"):
        return None
    ask = "parseInt(process.versions.node) >= 16 ? process.execPath : ''"
    answer = subprocess.run(["node", "-p", ask], capture_output=True, text=True, check=False)
    return Path(path) if (path := answer.stdout.strip()) else None


@lru_cache(maxsize=4)
def build(
    version: str,
    interpreter: str,
    icu: Path | None,
    packs_node: bool,
    padding_files: int,
    padding_size: int,
) -> bytes:
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        folders: set[PurePosixPath] = set()
        files = _files(version, interpreter, icu)
        node = [("externals/node20/bin/node", _node(packs_node))]
        for source in (files, node, _padding(padding_files, padding_size)):
            for name, content in source:
                for folder in sorted(set(PurePosixPath(name).parents[:-1]) - folders):
                    folders.add(folder)
                    archive.addfile(_entry(str(folder), tarfile.DIRTYPE))
                entry = _entry(name, tarfile.REGTYPE)
                is_program = content[:2] == b"#!" or name.endswith("/node")
                entry.size, entry.mode = len(content), 0o755 if is_program else 0o644
                archive.addfile(entry, io.BytesIO(content))
        link = _entry("externals/node24/bin/npm", tarfile.SYMTYPE)
        link.linkname = "../lib/npm-cli.js"
        archive.addfile(link)
    return packed.getvalue()


def _entry(name: str, kind: bytes) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(f"./{name}")
    entry.type, entry.mode, entry.mtime = kind, 0o755, 1_784_505_600
    return entry


def _files(version: str, interpreter: str, icu: Path | None) -> Iterator[tuple[str, bytes]]:
    for script in sorted(SOURCES.glob("*.sh")):
        yield script.name, script.read_bytes()
    for module in ("listener", "worker"):
        program = PROGRAM.format(interpreter=interpreter, module=module)
        yield f"bin/Runner.{module.title()}", program.encode()
    for path in sorted(SOURCES.glob("*.py")):
        yield f"bin/standin/{path.name}", path.read_bytes()
        compiled = f"{path.stem}.{sys.implementation.cache_tag}.pyc"
        yield f"bin/standin/__pycache__/{compiled}", _bytecode(path)
    yield "bin/version", version.encode()
    if icu:
        yield "bin/icu-path", bytes(icu)
    yield "externals/node24/bin/node", _node(packs_node=False)
    yield "externals/node24/lib/npm-cli.js", b"// npm\n"


def _node(packs_node: bool) -> bytes:
    node = machine_node()
    if node and packs_node:
        return node.read_bytes()
    # Dash would drop the variables whose names have hyphens, as many inputs do.
    return f'#!/bin/bash\nexec {shlex.quote(str(node or "node"))} "$@"\n'.encode()


def _bytecode(path: Path) -> bytes:
    """Return an unchecked .pyc, which saves a compilation if the Python versions agree."""
    source = path.read_bytes()
    header = importlib.util.MAGIC_NUMBER + b"\1\0\0\0" + importlib.util.source_hash(source)
    return header + marshal.dumps(compile(source, path.name, "exec"))


def _padding(files: int, size: int) -> Iterator[tuple[str, bytes]]:
    """Yield filler files that are one third noise, so that they compress like the real ones."""
    noise = random.Random(0)
    for number in range(files):
        in_bin = number < min(PADDING_IN_BIN, files // 10)
        name = f"bin/{number}.dll" if in_bin else f"externals/node24/lib/{number // 10}/{number}.js"
        yield name, noise.randbytes(size // files // 3).rjust(size // files, b" ")
