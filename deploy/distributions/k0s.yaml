# Values for k0s.
kubeletRoot: /var/lib/k0s/kubelet
socket:
  directory: /var/lib/kubelet/pod-resources-shim # Where the recipes and overlays look.
