"""The client library's credentials and transport, without its generated APIs and models.

Its packages import every one of those, which costs 30 MB. Plain JSON needs none, so the packages
are entered without running their `__init__`.
"""

import sys
from importlib.util import find_spec, module_from_spec
from types import ModuleType


def _enter(name: str) -> ModuleType:
    if name not in sys.modules:
        spec = find_spec(name)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        sys.modules[name] = module_from_spec(spec)
    return sys.modules[name]


_enter("kubernetes_asyncio")
_client = _enter("kubernetes_asyncio.client")
_enter("kubernetes_asyncio.client.models")

from kubernetes_asyncio.client.api_client import ApiClient  # noqa: E402
from kubernetes_asyncio.client.configuration import Configuration  # noqa: E402

vars(_client).update(ApiClient=ApiClient, Configuration=Configuration)  # `config` looks there

from kubernetes_asyncio import config  # noqa: E402

__all__ = ["ApiClient", "Configuration", "config"]
