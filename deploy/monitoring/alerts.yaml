# Prometheus rules for warren. docs/administrators/monitoring.md says how to load them.
groups:
  - name: warren
    rules:
      - alert: WarrenPoolNearlyFull
        expr: warren_pool_used_bytes / (warren_pool_size_bytes > 0) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool of {{ $labels.instance }} is {{ $value | humanizePercentage }} used
          description: New jobs may have to wait for space. `warren usage` shows who holds it.

      - alert: WarrenResultsKept
        expr: max(warren_kept_results) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Results are kept in {{ $value }} of the jobs' storages, because they were not saved
          description: They are safe, and hold space until they are saved. `warren kept --all` lists them.

      - alert: WarrenJobStuck
        expr: max by (activity) (warren_longest_job_activity_seconds{activity=~"working|failed"}) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job has been {{ $labels.activity }} in one state for {{ $value | humanizeDuration }}
          description: It is neither running, copying nor queued. `warren status` shows what holds it up.

      - alert: WarrenNodeSilent
        expr: max by (status) (warren_storage_nodes{status=~"Offline|NotPresent"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} of the storage nodes have the status {{ $labels.status }}'
          description: They take no jobs, and their jobs cannot end. `warren status` names them.

      # A Node stays Ready when only its agent has stopped. Every agent and operator counts its passes.
      - alert: WarrenProcessSilent
        expr: up == 0 and on (job, instance) present_over_time(warren_reconciles_total[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: warren does not answer on {{ $labels.instance }}
          description: Jobs that need this agent or operator wait for it. `warren status` shows them.

      # If the pods have gone, so have their series, and those that the alerts above go by.
      - alert: WarrenNoLeader
        expr: absent(warren_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of warren's operator is the leader
          description: No job can start or end. The replicas' logs say why they cannot take the Lease.
