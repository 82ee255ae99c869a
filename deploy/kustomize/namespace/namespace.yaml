apiVersion: v1
kind: Namespace
metadata:
  name: podresources-shim
  labels:
    # No stricter level allows hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged
    # Or else OpenShift would set those three anew.
    security.openshift.io/scc.podSecurityLabelSync: "false"
