# Prometheus' alerting rules for /metrics. They expect a scrape job named `cubeweb`.
# Each web process reports the whole cluster, so every rule takes the maximum over them.
groups:
  - name: cubeweb
    rules:
      - alert: CubeWebDown
        expr: absent(up{job="cubeweb"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No web process answers, or the database is down."}
      - alert: CubeWebSchedulerStalled
        expr: time() - max(cubeweb_sweep_timestamp_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No scheduler has run for two minutes. Check the scheduler, the clock and Redis."}
      - alert: CubeWebNodeNotReady
        expr: max by (node) (cubeweb_node_state{state="ready"}) == 0 unless on (node) cubeweb_node_state{state="cordoned"} == 1
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "Node {{ $labels.node }} is not ready. Its running sandboxes are given up after five minutes."}
      - alert: CubeWebNodeUnderPressure
        expr: max by (node, state) (cubeweb_node_state{state=~".*_pressure"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.node }} has {{ $labels.state }}, and evicts sandboxes."}
      - alert: CubeWebDrainStuck
        expr: max by (node) (cubeweb_node_state{state="draining"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.node }} has been draining for an hour. Its page says what holds it."}
      - alert: CubeWebLongWait
        expr: max(cubeweb_queue_longest_wait_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A sandbox has waited for over an hour. The console's Queue says why."}
      - alert: CubeWebUploadsLag
        expr: max(min_over_time(cubeweb_held_states[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Some saved states have been only on their nodes for half an hour. Check the store."}
      - alert: CubeWebWebhookBacklog
        expr: max by (project) (cubeweb_webhook_deliveries{state="Pending"}) > 1000
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Over 1,000 deliveries of project {{ $labels.project }} wait. Check its receivers and the builder."}
