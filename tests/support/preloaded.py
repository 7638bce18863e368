"""What the fork server does once, so that no command has to."""

import gc

import app.cli.commands
import app.daemon  # noqa: F401
import tests.support.forks  # noqa: F401
from app.github.payloads import Payload
from app.web.render import compile_templates
from tests.support.analysis import spare_the_child


def _build(model):
    model.model_rebuild()
    for each in model.__subclasses__():
        _build(each)


_build(Payload)
compile_templates()
spare_the_child()
gc.freeze()
