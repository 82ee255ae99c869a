# Values for MicroK8s.
kubeletRoot: /var/snap/microk8s/common/var/lib/kubelet
socket:
  directory: /var/lib/kubelet/pod-resources-shim # Where the recipes and overlays look.
