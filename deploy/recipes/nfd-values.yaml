# Values for node-feature-discovery's chart, 0.17 or later. Install the shim first.
#
# That chart mounts the kubelet's root at /host-var/lib/kubelet, and the shim's directory with it.
# Leave kubeletPodResourcesSockPath alone: it mounts a file, which goes stale at the next update.
topologyUpdater:
  enable: true
  createCRDs: true
  kubeletStateDir: /var/lib/kubelet
  extraArgs:
    - -podresources-socket=/host-var/lib/kubelet/pod-resources-shim/kubelet.sock
    - -kubelet-state-dir=/host-var/lib/kubelet/pod-resources-shim/nfd
