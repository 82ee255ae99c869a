apiVersion: v2
name: podresources-shim
description: Serves the kubelet's podresources API, corrected, for NUMA-aware scheduling.
type: application
version: 0.5.0
appVersion: 0.5.0
kubeVersion: ">=1.24.0-0"
