# For the Prometheus Operator: scrapes the pods of deploy/kubernetes. Annotations cannot, as they carry no key.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: padserve
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: padserve
  # The job takes this label's value, which is the name that alerts.yml expects.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials:
          name: padserve
          key: api-key
