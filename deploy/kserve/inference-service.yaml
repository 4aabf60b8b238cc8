# padserve as a custom predictor: /v2/models/pad/infer, and the same for each named model.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  # KServe takes this for the model's name too: a graph's step calls /v2/models/pad/infer.
  name: pad
  annotations:
    # A plain Deployment: Knative would refuse the preStop hook.
    serving.kserve.io/deploymentMode: RawDeployment
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    scaleMetric: cpu
    scaleTarget: 70
    terminationGracePeriodSeconds: 45
    # Or a Service named padserve would put "tcp://..." into PADSERVE_PORT.
    enableServiceLinks: false
    containers:
      - name: kserve-container
        # No image is published: build deploy/Dockerfile, push it, and name it here.
        image: registry.example.com/padserve:0.4.0
        ports:
          - containerPort: 8000
            protocol: TCP
        env:
          # How a custom predictor tells KServe its protocol.
          - name: PROTOCOL
            value: v2
          - name: PADSERVE_MAX_INFLIGHT_BYTES
            value: 1GiB
          - name: PADSERVE_API_KEY
            valueFrom:
              secretKeyRef:
                name: padserve
                key: api-key
        resources:
          # 1.5 times the bytes in flight, and 512 MiB for the process.
          requests:
            cpu: "1"
            memory: 2Gi
          limits:
            cpu: "2"
            memory: 2Gi
        readinessProbe:
          httpGet:
            path: /v2/health/ready
            port: 8000
          periodSeconds: 5
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /v2/health/live
            port: 8000
          initialDelaySeconds: 10
          periodSeconds: 10
          timeoutSeconds: 5
        lifecycle:
          preStop:
            exec:
              command: [sleep, "10"]
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
