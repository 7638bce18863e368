"""Where runners run: processes, Docker containers or Kubernetes Pods."""
