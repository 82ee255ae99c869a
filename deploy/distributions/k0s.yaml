# Values for k0s.
kubeletRoot: /var/lib/k0s/kubelet
