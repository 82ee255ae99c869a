# A kubelet with no policy option on. Tests give the policy by a flag.
kind: KubeletConfiguration
