"""The backends run runners as processes, Docker containers or Kubernetes Pods."""
