"""These backends, Docker and Kubernetes, give each runner a container."""
