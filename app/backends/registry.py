"""Picks a host's backend, importing an engine's client library only when a host needs it."""

from app.backends.base import Backend, BackendContext, BackendError


def backend_for(context: BackendContext) -> Backend:
    kind = context.settings().hosts[context.host].backend
    if kind == "process":
        from app.backends.process import ProcessBackend

        return ProcessBackend(context)
    try:
        if kind == "docker":
            from app.backends.container.docker import DockerBackend

            return DockerBackend(context)
        from app.backends.container.kubernetes import KubernetesBackend

        return KubernetesBackend(context)
    except ModuleNotFoundError as error:
        raise BackendError(
            f"hosts.{context.host}: the {kind} backend needs {error.name}; "
            f"install Stablehand with its `{kind}` extra, as stablehand[{kind}]"
        ) from None
