apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
# No image is published: build deploy/Dockerfile, push it, and name it here.
images:
  - name: padserve
    newName: registry.example.com/padserve
    newTag: 0.4.0
