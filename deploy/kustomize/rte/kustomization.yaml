# resource-topology-exporter, reading the socket of the shim's DaemonSet. Install that first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: podresources-shim
resources:
  - exporter.yaml
