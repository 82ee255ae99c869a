# Values for KAI-Scheduler's chart. Its NUMA placement exporter mounts this directory at the same path.
numaPlacementExporter:
  podResourcesHostPath: /var/lib/kubelet/pod-resources-shim
  podResourcesSocket: /var/lib/kubelet/pod-resources-shim/kubelet.sock
