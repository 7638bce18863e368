"""The backends that give each runner a container: Docker and Kubernetes."""
