# Values for MicroK8s.
kubeletRoot: /var/snap/microk8s/common/var/lib/kubelet
