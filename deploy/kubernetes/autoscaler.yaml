apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: padserve
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: padserve
  minReplicas: 2
  maxReplicas: 10
  # Not memory, which the budget bounds whatever the load.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
