# For `promtool test rules`.
rule_files: [../../../packaging/prometheus-alerts.yaml]
tests:
  - interval: 1m
    input_series:
      # A leak whose confidence rises after five minutes, and a warm-up that ends then.
      - series: memsampler_finding_bytes_per_second{instance="a:9464", pid="7", service="Shop", kind="native-leak", confidence="medium"}
        values: 2048x5 stale
      - series: memsampler_finding_bytes_per_second{instance="a:9464", pid="7", service="Shop", kind="native-leak", confidence="high"}
        values: _x6 2048x20
      - series: memsampler_finding_bytes_per_second{instance="a:9464", pid="8", service="Mail", kind="managed-leak", confidence="high"}
        values: 9000x5 stale
      - series: memsampler_process_time_to_limit_seconds{instance="a:9464", pid="7", service="Shop"}
        values: 4200-60x30
      - series: memsampler_agent_oom_kills_total{instance="a:9464"}
        values: 0x20 1x10
    alert_rule_test:
      - {alertname: MemoryLeak, eval_time: 10m, exp_alerts: []}
      - alertname: MemoryLeak
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:9464", pid: "7", service: Shop, kind: native-leak}
            exp_annotations:
              summary: "Shop (pid 7) grows by 2kiB/s: native-leak"
              description: "The culprit and the fix are on the agent's page, http://a:9464/."
      - {alertname: MemoryLimitAhead, eval_time: 10m, exp_alerts: []}
      - alertname: MemoryLimitAhead
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a:9464", service: Shop}
            exp_annotations:
              summary: "The cgroup of Shop reaches its limit in 50m 0s"
              description: "What grows is on the agent's page, http://a:9464/."
      - {alertname: ProcessOomKilled, eval_time: 20m, exp_alerts: []}
      - alertname: ProcessOomKilled
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a:9464"}
            exp_annotations:
              summary: "The OOM killer took a process on a:9464"
              description: "The agent's log has its findings, and the command that reads its last minutes."
