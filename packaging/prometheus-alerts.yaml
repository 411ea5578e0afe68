# Example alerts on the metrics of `memsampler agent --listen`. Name this file under rule_files in prometheus.yml.
groups:
  - name: memsampler
    rules:
      # The confidence is left out of the labels, so that a change in it does not start the wait anew.
      - alert: MemoryLeak
        expr: |
          max by (instance, pid, service, kind) (
            memsampler_finding_bytes_per_second{confidence!="low", kind!~"gc-.*"}
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} (pid {{ $labels.pid }}) grows by {{ $value | humanize1024 }}B/s: {{ $labels.kind }}"
          description: "The culprit and the fix are on the agent's page, http://{{ $labels.instance }}/."

      # Cached files do not count towards this, since the kernel drops them before it kills.
      - alert: MemoryLimitAhead
        expr: min by (instance, service) (memsampler_process_time_to_limit_seconds) < 3600
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The cgroup of {{ $labels.service }} reaches its limit in {{ $value | humanizeDuration }}"
          description: "What grows is on the agent's page, http://{{ $labels.instance }}/."

      - alert: ProcessOomKilled
        expr: increase(memsampler_agent_oom_kills_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The OOM killer took a process on {{ $labels.instance }}"
          description: "The agent's log has its findings, and the command that reads its last minutes."

      - alert: MemsamplerMissesProcesses
        expr: increase(memsampler_agent_refused_processes_total[1h]) > 0 or memsampler_agent_stuck_calls > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The agent on {{ $labels.instance }} is at --max-processes, or a file system there hangs"
