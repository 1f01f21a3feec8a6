# Values for the prometheus-adapter chart: the metric that Sidewarp's autoscaler reads. It is each
# pod's mean wait in the queue. The floor under the divisor makes an idle pod's 0 and not NaN.
rules:
  custom:
    - seriesQuery: sidewarp_queue_seconds_count{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {as: sidewarp_queue_wait_milliseconds}
      metricsQuery: >-
        1000 * sum by (<<.GroupBy>>) (rate(sidewarp_queue_seconds_sum{<<.LabelMatchers>>}[2m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(sidewarp_queue_seconds_count{<<.LabelMatchers>>}[2m])), 0.01)
