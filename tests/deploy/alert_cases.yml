# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'padserve_gateway_drift{instance="a", model="ner"}', values: "0 0 1"}
      - {series: 'padserve_gateway_upstream_up{instance="a", model="ner"}', values: "1 0 0"}
    alert_rule_test:
      - {eval_time: 1m, alertname: PadserveDrift, exp_alerts: []}
      - eval_time: 2m
        alertname: PadserveDrift
        exp_alerts:
          - exp_labels: {instance: a, model: ner}
            exp_annotations: {summary: "Batching changes the answers of ner on a. Run padserve probe on it."}
      - eval_time: 2m
        alertname: PadserveUpstreamDown
        exp_alerts:
          - exp_labels: {instance: a, model: ner}
            exp_annotations: {summary: "a gets no answer from the upstream of ner."}
  # Clients' own mistakes, and a rare failure, raise no alert.
  - interval: 1m
    input_series:
      - {series: 'padserve_gateway_requests_total{model="ner", status="200"}', values: "0+90x15"}
      - {series: 'padserve_gateway_requests_total{model="ner", status="502"}', values: "0+10x15"}
      - {series: 'padserve_gateway_requests_total{model="minilm", status="200"}', values: "0+49x15"}
      - {series: 'padserve_gateway_requests_total{model="minilm", status="422"}', values: "0+50x15"}
      - {series: 'padserve_gateway_requests_total{model="minilm", status="502"}', values: "0+1x15"}
    alert_rule_test:
      - eval_time: 12m
        alertname: PadserveModelErrors
        exp_alerts:
          - exp_labels: {model: ner}
            exp_annotations: {summary: "10% of the requests to ner fail."}
  # A model is not being batched only if requests that had company went alone.
  - interval: 1m
    input_series:
      - {series: 'padserve_gateway_requests_total{model="ner", status="200"}', values: "0+900x20"}
      - {series: 'padserve_gateway_unbatched_requests_total{model="ner"}', values: "0+800x20"}
      - {series: 'padserve_gateway_proven_length{model="ner"}', values: "0x20"}
      - {series: 'padserve_gateway_requests_total{model="quiet", status="200"}', values: "0+9x20"}
      - {series: 'padserve_gateway_unbatched_requests_total{model="quiet"}', values: "0x20"}
      - {series: 'padserve_gateway_proven_length{model="quiet"}', values: "0x20"}
      - {series: 'padserve_gateway_requests_total{model="minilm", status="200"}', values: "0+900x20"}
      - {series: 'padserve_gateway_unbatched_requests_total{model="minilm"}', values: "0+200x20"}
      - {series: 'padserve_gateway_proven_length{model="minilm"}', values: "128x20"}
      - {series: 'padserve_gateway_requests_total{model="tagged", status="200"}', values: "0+900x20"}
      - {series: 'padserve_gateway_unbatched_requests_total{model="tagged"}', values: "0+800x20"}
      - {series: 'padserve_gateway_proven_length{model="tagged"}', values: "128x20"}
    alert_rule_test:
      - {eval_time: 5m, alertname: PadserveNotBatching, exp_alerts: []}
      - eval_time: 15m
        alertname: PadserveNotBatching
        exp_alerts:
          - exp_labels: {model: ner}
            exp_annotations: {summary: "ner has traffic and is not being batched. /v1/models says why."}
          - exp_labels: {model: tagged}
            exp_annotations: {summary: "tagged has traffic and is not being batched. /v1/models says why."}
