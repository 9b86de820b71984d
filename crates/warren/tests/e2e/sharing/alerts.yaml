# For `promtool test rules`: each alert fires when it should, and not for a cluster that is only busy.
rule_files: [../../../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a busy cluster, and a target that is not warren's
    interval: 1m
    input_series:
      - {series: 'warren_pool_size_bytes{instance="a"}', values: 100x30}
      - {series: 'warren_pool_used_bytes{instance="a"}', values: 95x10 89x20}
      - {series: 'warren_pool_size_bytes{instance="no drives"}', values: 0x30}
      - {series: 'warren_pool_used_bytes{instance="no drives"}', values: 1x30}
      - {series: warren_kept_results, values: 0x30}
      - {series: 'warren_longest_job_activity_seconds{activity="running"}', values: 9000x30}
      - {series: 'warren_longest_job_activity_seconds{activity="queued"}', values: 9000x30}
      - {series: 'warren_longest_job_activity_seconds{activity="working"}', values: 5x30}
      - {series: 'warren_storage_nodes{status="Drained"}', values: 1x30}
      - {series: 'warren_storage_nodes{status="Offline"}', values: 0x30}
      - {series: 'warren_leader{instance="one"}', values: 0x30}
      - {series: 'warren_leader{instance="other"}', values: 1x30}
      - {series: 'up{job="database", instance="a"}', values: 0x30}
    promql_expr_test:
      - {expr: 'present_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'warren_pool_size_bytes{instance="a"}', values: 100x30}
      - {series: 'warren_pool_used_bytes{instance="a"}', values: 90x30}
      - {series: warren_kept_results, values: 2x30}
      - {series: 'warren_longest_job_activity_seconds{activity="working"}', values: 0+60x30}
      - {series: 'warren_storage_nodes{status="Offline"}', values: 1x30}
      - {series: 'warren_leader{instance="one"}', values: 1 stale}
      - {series: 'warren_reconciles_total{job="warren", instance="b"}', values: 7 stale}
      - {series: 'up{job="warren", instance="b"}', values: 1 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="WarrenPoolNearlyFull"}', value: 1}
          - {labels: '{alertname="WarrenResultsKept"}', value: 1}
          - {labels: '{alertname="WarrenJobStuck"}', value: 1}
          - {labels: '{alertname="WarrenNodeSilent"}', value: 1}
          - {labels: '{alertname="WarrenProcessSilent"}', value: 1}
          - {labels: '{alertname="WarrenNoLeader"}', value: 1}
    alert_rule_test:
      - eval_time: 30m
        alertname: WarrenPoolNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The pool of a is 90% used
              description: New jobs may have to wait for space. `warren usage` shows who holds it.
