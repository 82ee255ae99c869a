"""Whether the kubelet would admit a pod, worked out as its resource managers would."""
