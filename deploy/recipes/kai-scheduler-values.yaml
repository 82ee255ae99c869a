# Values for KAI-Scheduler's chart. Its NUMA placement exporter mounts this directory at the same path.
numaPlacementExporter:
  podResourcesHostPath: /var/lib/kubelet/pod-resources-shim/holders
  podResourcesSocket: /var/lib/kubelet/pod-resources-shim/holders/kubelet.sock
