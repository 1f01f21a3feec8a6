# Prometheus rules for Sidewarp's servers, whatever their job is called. Sums are taken `without`
# the server's own labels, so that an alert keeps its target's, such as namespace and pod.
groups:
  - name: sidewarp
    rules:
      - alert: SidewarpDown
        expr: last_over_time(sidewarp_start_time_seconds[1d]) and up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: >-
            Clients route around a replica, but calls that need a shard fail until it is back. Read
            the end of the server's log. If it is serving, check --metrics and the scrape's token.

      - alert: SidewarpRestarting
        expr: changes(sidewarp_start_time_seconds[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes"
          description: >-
            Each restart loses its KV caches. The log of the previous run names a device that failed
            or hung. If it just ends, the server was killed: raise the container's memory limit, or
            lower --host-memory, --host-table-memory and --lane-memory.

      - alert: SidewarpDeviceFailed
        expr: sidewarp_device_up == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} has failed"
          description: >-
            Its models and KV caches answer UNAVAILABLE until the server is restarted. `sidewarp
            status` gives the error. Check the card with `sidewarp-server --self-test`, then restart.

      - alert: SidewarpModelDamaged
        expr: sum without (op, device) (rate(sidewarp_errors_total{code="DATA_LOSS"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A model of {{ $labels.instance }} is damaged on its disk"
          description: >-
            Its calls fail with DATA_LOSS. `sidewarp status` names it. Load it again or roll it
            back, and check the volume under --data-dir.

      - alert: SidewarpCallsFailing
        expr: |
          sum without (op, device, code) (rate(sidewarp_errors_total{code=~"INTERNAL|UNAVAILABLE"}[5m]))
            / (sum without (op, device) (rate(sidewarp_requests_total[5m])) > 0) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls"
          description: >-
            These are the server's faults, not its callers'. Look for a failed device in `sidewarp
            status` and for disk errors in the log, and restart the server.

      - alert: SidewarpCallsRefused
        expr: |
          sum without (op, device, code) (rate(sidewarp_errors_total{code="RESOURCE_EXHAUSTED"}[5m]))
            / (sum without (op, device) (rate(sidewarp_requests_total[5m])) > 0) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its calls"
          description: >-
            It is overloaded, or its memory, its disk or a keyed table is full. The callers' error
            names the limit, and `sidewarp top` shows the memory. Raise that limit or add servers.

      - alert: SidewarpDeadlinesMissed
        expr: |
          sum without (op, device, code) (rate(sidewarp_errors_total{code="DEADLINE_EXCEEDED"}[5m]))
            / (sum without (op, device) (rate(sidewarp_requests_total[5m])) > 0) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.instance }} time out in its queue"
          description: >-
            Add servers if the queue wait is high. If it is not, the callers' timeouts are too short.

      - alert: SidewarpQueueWaitHigh
        expr: |
          sum without (op) (rate(sidewarp_queue_seconds_sum[5m]))
            / (sum without (op) (rate(sidewarp_queue_seconds_count[5m])) > 0) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls wait {{ $value | humanizeDuration }} for {{ $labels.device }} of {{ $labels.instance }}"
          description: >-
            The device has more work than it can do. If all servers are so, add replicas or shards.
            If one is, it has hot tables, or clients stick to it: set --max-connection-age-seconds.

      - alert: SidewarpKvPagesLow
        expr: |
          sum without (state) (sidewarp_kv_pages{state="used"})
            / (sum without (state) (sidewarp_kv_pages) > 0) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the KV pages on {{ $labels.device }} of {{ $labels.instance }} are in use"
          description: >-
            With none free, steps are refused. Raise --kv-memory, add replicas, or store caches as
            float8. If sidewarp_kv_caches only grows, clients do not close theirs.

      - alert: SidewarpTableMemoryLow
        expr: |
          sidewarp_memory_bytes{use="tables"} / (sidewarp_memory_limit_bytes > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tables take {{ $value | humanizePercentage }} of their memory on {{ $labels.device }} of {{ $labels.instance }}"
          description: >-
            The next version of a model must fit beside the one that serves. Unload models, load with
            --drop-previous, quantise with --store-as, add shards, or raise --table-memory (for
            "host", --host-table-memory).
