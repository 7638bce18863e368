"""A backend behind something like a wire: it gets copies of values, and gives copies back."""

import contextlib
import pickle

from app.backends.registry import open_backend
from app.network import Network
from app.scaler.hosts.backend import HostConfig
from app.tasks import background


class Wired:
    """Follows the test's settings, as a host's monitor does."""

    def __init__(self, backend, config):
        self._backend, self._config = backend, config

    def __getattr__(self, method):
        async def call(*arguments):
            await self._backend.configure(copied(self._config()))
            return copied(await getattr(self._backend, method)(*copied(arguments)))

        return call


def copied(value):
    return pickle.loads(pickle.dumps(value))


@contextlib.asynccontextmanager
async def wired(host, settings, install_id, changed=lambda: None, network=Network):
    """`settings` and `network` give those of the moment."""

    def config():
        return HostConfig.of(host, settings(), install_id, network())

    async def tell_of_changes():
        while True:
            await backend.changed()
            changed()

    async with open_backend(config()) as backend, background() as tasks:
        tasks.create_task(tell_of_changes())
        yield Wired(backend, config)
