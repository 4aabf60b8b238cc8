apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: padserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: padserve
