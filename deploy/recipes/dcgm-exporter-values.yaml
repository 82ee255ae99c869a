# Values for dcgm-exporter's chart, which dials kubelet.sock in this directory.
kubeletPath: /var/lib/kubelet/pod-resources-shim/holders
