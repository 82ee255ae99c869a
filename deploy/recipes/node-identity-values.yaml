# Values for the shim's chart: use the kubelet's credentials in place of a service account.
# The paths are kubeadm's. docs/security.md says what this gains and what it costs.
rbac:
  create: false
extraEnv:
  - {name: PODRESOURCES_SHIM_KUBECONFIG, value: /host/kubernetes/kubelet.conf}
extraVolumes:
  - name: kubernetes
    hostPath: {path: /etc/kubernetes, type: Directory}
  - name: kubelet-pki
    hostPath: {path: /var/lib/kubelet/pki, type: Directory}
  - name: tmp # For the certificates that a kubeconfig holds inline.
    emptyDir: {medium: Memory, sizeLimit: 1Mi}
extraVolumeMounts:
  - {name: kubernetes, mountPath: /host/kubernetes, readOnly: true}
  - {name: kubelet-pki, mountPath: /var/lib/kubelet/pki, readOnly: true}
  - {name: tmp, mountPath: /tmp}
# On a control plane node, /etc/kubernetes holds the cluster's keys.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
