# A kubelet with no policy option on. Tests give the policy by a flag.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
