groups:
  - name: rankwatch-hosts
    rules:
      - alert: RankwatchHostUnhealthy
        # The hold bridges a restart of the coordinator.
        expr: max by (host, cause) (max_over_time(rankwatch_fleet_host_unhealthy[5m])) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} needs attention: {{ $labels.cause }}"
          description: The coordinator's page /fleet has the evidence. Nothing has been drained.

      - alert: RankwatchSweepsStopped
        # Silent where no sweep has ever judged a host.
        expr: time() - max(rankwatch_fleet_last_sweep_timestamp_seconds) > 2 * 86400
        for: 15m
        labels: {severity: info}
        annotations:
          summary: No sweep has judged a host for {{ $value | humanizeDuration }}
          description: Its timer is off, it fails or cannot tell, or no node has been idle.

  - name: rankwatch-jobs
    rules:
      - alert: RankwatchJobCritical
        # A hang, a death or wrong numbers. Slowness, however great, wakes nobody.
        expr: max by (job_name, kind) (rankwatch_findings_by_kind{severity="critical", kind!~"straggler|imbalance|slowdown|slow_link|network_bound"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_name }} has a critical finding: {{ $labels.kind }}"
          description: The coordinator's page /jobs/{{ $labels.job_name }}/ names the ranks.

      - alert: RankwatchJobEndedBadly
        # A job whose rank dies is often gone before the next scrape. This lasts for 15 minutes.
        expr: max by (job_name) (rankwatch_serve_job_info{state!="running", severity="critical"})
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} ended with a critical finding
          description: The coordinator's page /jobs/{{ $labels.job_name }}/ has the report.

      - alert: RankwatchJobSlowed
        expr: max by (job_name, kind) (rankwatch_finding_expected_speedup_ratio{kind=~"straggler|slow_link|slowdown"}) >= 1.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} would run {{ $value | printf "%.2f" }}x faster without its {{ $labels.kind }}
          description: The coordinator's page /jobs/{{ $labels.job_name }}/ has the cause.

      - alert: RankwatchRanksUnseen
        expr: max by (job_name) (rankwatch_job_ranks - rankwatch_job_ranks_seen) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Nothing is heard from {{ $value }} of the ranks of job {{ $labels.job_name }}
          description: Their hosts lack rankwatch or the key, or cannot reach the coordinator.

  - name: rankwatch-coordinator
    rules:
      - alert: RankwatchDown
        expr: up{job="rankwatch"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The coordinator at {{ $labels.instance }} does not answer
          description: Jobs run on. Each host keeps 64 MiB of their events until it is back.

      - alert: RankwatchNotRecording
        expr: rankwatch_serve_up == 0 or increase(rankwatch_serve_journal_errors_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The coordinator at {{ $labels.instance }} does not store the jobs' events
          description: Its /healthz and its log say why. Look at the state folder's disk first.

      - alert: RankwatchHistoryUnreadable
        expr: rankwatch_serve_fleet_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The coordinator at {{ $labels.instance }} cannot read the hosts' history
          description: No host is judged meanwhile. Its page /fleet says why.

      - alert: RankwatchRefusesClients
        expr: sum by (instance, reason) (increase(rankwatch_serve_refused_total[10m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The coordinator at {{ $labels.instance }} keeps refusing clients: {{ $labels.reason }}"
          description: Their jobs run unwatched.
