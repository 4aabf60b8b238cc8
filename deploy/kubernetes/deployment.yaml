apiVersion: apps/v1
kind: Deployment
metadata:
  name: padserve
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: padserve
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: padserve
    spec:
      # The preStop pause, the 30 s drain, and a margin.
      terminationGracePeriodSeconds: 45
      # Or the Service named padserve would put "tcp://..." into PADSERVE_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: padserve
      containers:
        - name: padserve
          image: padserve:local
          ports:
            - name: http
              containerPort: 8000
          env:
            - name: PADSERVE_MAX_INFLIGHT_BYTES
              value: 1GiB
            # With no CPU limit to go by, there would be a thread for each core of the node.
            - name: PADSERVE_THREADS
              value: "2"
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
              memory: 2Gi
          # A device's self-test may be slow.
          startupProbe:
            httpGet:
              path: /health/ready
              port: http
            periodSeconds: 2
            failureThreshold: 100
          readinessProbe:
            httpGet:
              path: /health/ready
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # A draining server refuses new work, so it must leave the Service's endpoints first.
            preStop:
              exec:
                command: [sleep, "10"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
