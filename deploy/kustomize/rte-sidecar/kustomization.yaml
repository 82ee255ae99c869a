# resource-topology-exporter with the shim as a native sidecar (Kubernetes 1.29 or later).
# It needs no DaemonSet of the shim, and puts no socket on the host. Apply ../namespace first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: podresources-shim
resources:
  - ../rte
patches:
  - path: sidecar.yaml
  - target: {kind: ClusterRole, name: podresources-shim-rte}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}}
