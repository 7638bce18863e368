class Refused(Exception):
    """A request by a person cannot be carried out. The message says why."""


class Unknown(Refused):
    """It names a pool, host, target or runner that does not exist."""
