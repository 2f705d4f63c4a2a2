# Prometheus rules. Scrape the workers' monitor.port.
groups:
  - name: stream-canopy
    rules:
      - alert: CanopyHasNoWorkers
        expr: max by (model) (max_over_time(stream_canopy_ready[1h])) unless max by (model) (stream_canopy_ready)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No worker of model {{ $labels.model }} is running."}
      - alert: CanopyNotClustering
        expr: min by (model) (stream_canopy_ready) == 0 unless on (model) stream_canopy_state{state="warming up"} == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Model {{ $labels.model }} is stalled, full or rejecting everything. See `stream-canopy status`."}
      - alert: CanopyFallingBehind
        expr: sum by (model) (stream_canopy_lag) > 60 * sum by (model) (rate(stream_canopy_messages_total[5m])) + 1000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Model {{ $labels.model }} is more than a minute behind its topic."}
      - alert: CanopyRejectingMessages
        expr: >-
          sum by (model) (rate(stream_canopy_rejected_total[10m]))
          > 0.05 * sum by (model) (rate(stream_canopy_messages_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Model {{ $labels.model }} rejects over 5% of its messages. `stream-canopy status` has the reasons."}
      - alert: CanopyNearlyFull
        expr: max by (model) (stream_canopy_model_canopies / stream_canopy_model_canopies_limit) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Model {{ $labels.model }} is within 10% of canopy.max."}
      - alert: CanopyThresholdsDoNotFit
        expr: max by (model) (stream_canopy_model_misfit) == 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "`stream-canopy status` suggests other thresholds for model {{ $labels.model }}."}
      - alert: CanopyRefinementFailing
        expr: max by (model) (stream_canopy_refinement_failed) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Model {{ $labels.model }} cannot refine its clusters. See the worker's log."}
      # For a model of errors, route this one to a pager.
      - alert: CanopyNewOrSpikingCluster
        expr: max by (model, event) (increase(stream_canopy_model_cluster_events_total{event=~"created|spiking"}[5m])) > 0
        labels: {severity: info}
        annotations: {summary: "Model {{ $labels.model }} has a {{ $labels.event }} cluster. `stream-canopy events` says which."}
