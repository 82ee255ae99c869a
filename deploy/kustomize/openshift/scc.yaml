apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: podresources-shim
priority: 0
users:
  - system:serviceaccount:podresources-shim:podresources-shim
  - system:serviceaccount:podresources-shim:rte
volumes: [hostPath, emptyDir, projected]
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
readOnlyRootFilesystem: true
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
seccompProfiles: [runtime/default]
runAsUser: {type: MustRunAs, uid: 0}
seLinuxContext:
  type: MustRunAs
  seLinuxOptions: {type: spc_t, level: s0}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
