# Load this with `rule_files`. It expects the scrape job to be named `stablehand`.
groups:
  - name: stablehand
    rules:
      - alert: StablehandDown
        expr: up{job="stablehand"} == 0 or absent(up{job="stablehand"})
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Stablehand does not answer, so no runner is being started.
          description: Read its log, and start it again. Running jobs are not affected.

      - alert: StablehandError
        expr: stablehand_problem_since_timestamp_seconds{level="error"}
        for: 2m
        keep_firing_for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Stablehand reports the error {{ $labels.key }}."
          description: Run `stablehand status` for the cause and the next step.

      - alert: StablehandWarning
        expr: stablehand_problem_since_timestamp_seconds{level="warning"}
        for: 10m
        keep_firing_for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Stablehand reports the warning {{ $labels.key }}."
          description: Run `stablehand status` for the cause and the next step.

      # Launches that fail now and then never last long enough to be a problem.
      - alert: StablehandLaunchesFlaky
        expr: |
          sum by (pool, host) (increase(stablehand_launches_total{outcome="failed"}[1h])) >= 5
        labels:
          severity: warning
        annotations:
          summary: "Launches of pool {{ $labels.pool }} on {{ $labels.host }} keep failing."
          description: The Decisions page lists each failure, and links to the runner's log.
