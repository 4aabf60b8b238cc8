apiVersion: v1
kind: Service
metadata:
  name: padserve
spec:
  selector:
    app.kubernetes.io/name: padserve
  ports:
    - name: http
      port: 8000
      targetPort: http
