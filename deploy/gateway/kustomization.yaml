# The padserve of ../kubernetes, in front of a model server.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
  - triton.yaml
configMapGenerator:
  - name: padserve-models
    files: [models/minilm.toml]
    # Under one name, a changed file reaches the running pods, which load it.
    options: {disableNameSuffixHash: true}
patches:
  - path: mount-models.yaml
# Build deploy/Dockerfile with --target triton, push it, and name it here.
images:
  - name: triton
    newName: registry.example.com/minilm-triton
    newTag: 0.4.0
