# Apply ../namespace first. It stands apart so that deleting this leaves the rest of it alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rendered.yaml # From deploy/helm, by `make manifests`.
