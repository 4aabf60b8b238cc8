apiVersion: apps/v1
kind: Deployment
metadata:
  name: padserve
spec:
  template:
    spec:
      containers:
        - name: padserve
          args: [serve, --upstream, "http://triton:8001", --watch-models]
          volumeMounts:
            - name: models
              mountPath: /opt/padserve/models
              readOnly: true
      volumes:
        - name: models
          configMap:
            name: padserve-models
