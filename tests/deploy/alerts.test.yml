# For `promtool test rules`. Each alert has a series that fires it, beside look-alikes that must not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: an unhealthy host, through a restart and until it recovers
    interval: 1m
    input_series:
      - {series: 'rankwatch_fleet_host_unhealthy{host="a",cause="network",severity="high"}', values: 1x10 stale _ 1x5 stale}
      - {series: 'rankwatch_fleet_host_status{host="b",status="suspect"}', values: 1x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 30m, exp_samples: []}
    alert_rule_test:
      - alertname: RankwatchHostUnhealthy
        eval_time: 12m
        exp_alerts:
          - exp_labels: {host: a, cause: network, severity: warning}
            exp_annotations:
              summary: "a needs attention: network"
              description: The coordinator's page /fleet has the evidence. Nothing has been drained.

  - name: sweeps that stop
    interval: 1m
    input_series:
      - {series: rankwatch_fleet_last_sweep_timestamp_seconds, values: -169200x120}
    alert_rule_test:
      - {alertname: RankwatchSweepsStopped, eval_time: 59m}
      - alertname: RankwatchSweepsStopped
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: No sweep has judged a host for 2d 1h 0m 0s
              description: Its timer is off, it fails or cannot tell, or no node has been idle.

  - name: a hang pages at once, and slowness warns when it lasts
    interval: 1m
    input_series:
      - {series: 'rankwatch_findings_by_kind{job_name="a",kind="hang",severity="critical"}', values: 1x20}
      - {series: 'rankwatch_findings_by_kind{job_name="b",kind="straggler",severity="critical"}', values: 1x20}
      - {series: 'rankwatch_findings_by_kind{job_name="c",kind="gradient_outlier",severity="medium"}', values: 1x20}
      - {series: 'rankwatch_finding_expected_speedup_ratio{job_name="b",kind="straggler"}', values: 1.6x20}
      - {series: 'rankwatch_finding_expected_speedup_ratio{job_name="c",kind="straggler"}', values: 1.05x20}
      - {series: 'rankwatch_finding_expected_speedup_ratio{job_name="d",kind="imbalance"}', values: 1.6x20}
    alert_rule_test:
      - alertname: RankwatchJobCritical
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job_name: a, kind: hang, severity: critical}
            exp_annotations:
              summary: "Job a has a critical finding: hang"
              description: The coordinator's page /jobs/a/ names the ranks.
      - {alertname: RankwatchJobSlowed, eval_time: 5m}
      - alertname: RankwatchJobSlowed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job_name: b, kind: straggler, severity: warning}
            exp_annotations:
              summary: Job b would run 1.60x faster without its straggler
              description: The coordinator's page /jobs/b/ has the cause.

  - name: a job that died between two scrapes
    interval: 1m
    input_series:
      - {series: 'rankwatch_serve_job_info{job_name="a",state="finished",severity="critical"}', values: 1x5}
      - {series: 'rankwatch_serve_job_info{job_name="b",state="finished",severity="high"}', values: 1x5}
      - {series: 'rankwatch_serve_job_info{job_name="c",state="running",severity="critical"}', values: 1x5}
    alert_rule_test:
      - alertname: RankwatchJobEndedBadly
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job_name: a, severity: warning}
            exp_annotations:
              summary: Job a ended with a critical finding
              description: The coordinator's page /jobs/a/ has the report.

  - name: ranks that stay unseen, and ranks that only start late
    interval: 1m
    input_series:
      - {series: 'rankwatch_job_ranks{job_name="a"}', values: 16x20}
      - {series: 'rankwatch_job_ranks_seen{job_name="a"}', values: 8x20}
      - {series: 'rankwatch_job_ranks{job_name="b"}', values: 16x20}
      - {series: 'rankwatch_job_ranks_seen{job_name="b"}', values: 8x5 16x15}
    alert_rule_test:
      - alertname: RankwatchRanksUnseen
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job_name: a, severity: info}
            exp_annotations:
              summary: Nothing is heard from 8 of the ranks of job a
              description: Their hosts lack rankwatch or the key, or cannot reach the coordinator.

  - name: a coordinator that is down, one that restarts, and another exporter
    interval: 1m
    input_series:
      - {series: 'up{job="rankwatch",instance="a"}', values: 0x10}
      - {series: 'up{job="rankwatch",instance="b"}', values: 1x7 0 0 0}
      - {series: 'up{job="node",instance="c"}', values: 0x10}
    alert_rule_test:
      - alertname: RankwatchDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: rankwatch, instance: a, severity: warning}
            exp_annotations:
              summary: The coordinator at a does not answer
              description: Jobs run on. Each host keeps 64 MiB of their events until it is back.

  - name: trouble that goes on, and trouble that is over
    interval: 1m
    input_series:
      - {series: 'rankwatch_serve_up{instance="a"}', values: 0x30}
      - {series: 'rankwatch_serve_up{instance="b"}', values: 1x30}
      - {series: 'rankwatch_serve_up{instance="c"}', values: 1x30}
      - {series: 'rankwatch_serve_journal_errors_total{instance="b"}', values: 0+1x30}
      - {series: 'rankwatch_serve_journal_errors_total{instance="c"}', values: 0 3x29}
      - {series: 'rankwatch_serve_fleet_up{instance="a"}', values: 0x30}
      - {series: 'rankwatch_serve_fleet_up{instance="b"}', values: 1x28 0 0}
      - {series: 'rankwatch_serve_refused_total{instance="a",reason="key"}', values: 0+2x30}
      - {series: 'rankwatch_serve_refused_total{instance="b",reason="key"}', values: 0x20 1x9}
    alert_rule_test:
      - alertname: RankwatchNotRecording
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The coordinator at a does not store the jobs' events
              description: Its /healthz and its log say why. Look at the state folder's disk first.
          - exp_labels: {instance: b, severity: warning}
            exp_annotations:
              summary: The coordinator at b does not store the jobs' events
              description: Its /healthz and its log say why. Look at the state folder's disk first.
      - alertname: RankwatchHistoryUnreadable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The coordinator at a cannot read the hosts' history
              description: No host is judged meanwhile. Its page /fleet says why.
      - alertname: RankwatchRefusesClients
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: a, reason: key, severity: info}
            exp_annotations:
              summary: "The coordinator at a keeps refusing clients: key"
              description: Their jobs run unwatched.
