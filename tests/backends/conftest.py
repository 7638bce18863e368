from tests.backends.engines import *  # noqa: F403
from tests.backends.processes import *  # noqa: F403
from tests.vm.qemu import on_qemu  # noqa: F401
from tests.vm.tart_rig import *  # noqa: F403
