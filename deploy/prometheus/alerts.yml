groups:
  - name: padserve
    rules:
      - alert: PadserveDown
        expr: absent(up{job="padserve"} == 1)
        for: 1m
        annotations:
          summary: No replica answers.
      - alert: PadserveOverloaded
        expr: rate(padserve_errors_total{code="overloaded"}[1m]) > 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests. Add replicas or memory."
      - alert: PadserveBackendLost
        expr: padserve_backend_up == 0 and max_over_time(padserve_backend_up[1h]) == 1
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} has lost {{ $labels.backend }}. Its /health says why."
      - alert: PadserveUpstreamDown
        expr: padserve_gateway_upstream_up == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} gets no answer from the upstream of {{ $labels.model }}."
      - alert: PadserveDrift
        expr: padserve_gateway_drift == 1
        annotations:
          summary: "Batching changes the answers of {{ $labels.model }} on {{ $labels.instance }}. Run padserve probe on it."
      - alert: PadserveNotBatching
        # Under a light load no request has company, and so none counts as unbatched. A proven model's requests
        # still go alone if they all differ in a header.
        expr: >
          sum by (model) (rate(padserve_gateway_unbatched_requests_total[5m]))
          / sum by (model) (rate(padserve_gateway_requests_total[5m])) > 0.1
          and min by (model) (padserve_gateway_proven_length) == 0
          or sum by (model) (rate(padserve_gateway_unbatched_requests_total[5m]))
          / sum by (model) (rate(padserve_gateway_requests_total[5m])) > 0.5
        for: 10m
        annotations:
          summary: "{{ $labels.model }} has traffic and is not being batched. /v1/models says why."
      - alert: PadserveModelErrors
        expr: >
          sum by (model) (rate(padserve_gateway_requests_total{status=~"5.."}[5m]))
          / sum by (model) (rate(padserve_gateway_requests_total[5m])) > 0.05
        for: 5m
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} fail."
