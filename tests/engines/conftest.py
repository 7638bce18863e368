from tests.backends.engines import api_server, docker, kubelet, kubernetes, podman

__all__ = ["api_server", "docker", "kubelet", "kubernetes", "podman"]
