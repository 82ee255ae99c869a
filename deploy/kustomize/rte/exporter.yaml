apiVersion: v1
kind: ServiceAccount
metadata:
  name: rte
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podresources-shim-rte
rules:
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, create, update, patch] # Recent releases send patches.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podresources-shim-rte
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podresources-shim-rte}
subjects:
  - {kind: ServiceAccount, name: rte}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rte
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rte}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rte}
    spec:
      serviceAccountName: rte
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rte
          image: quay.io/k8stopologyawareschedwg/resource-topology-exporter:v0.19.3
          command: [/bin/resource-topology-exporter]
          args:
            - --podresources-socket=unix:///run/shim/kubelet.sock
            - --notify-file=/run/shim/notify
            - --kubelet-config-file=/host/kubelet-config.yaml
            - --sysfs=/host/sys
            - --sleep-interval=10s
            - --pods-fingerprint
            - --pods-fingerprint-method=all
            - --refresh-node-resources
            - --podreadiness=false
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 10m, memory: 48Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shim-socket, mountPath: /run/shim}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: kubelet-config, mountPath: /host/kubelet-config.yaml, readOnly: true}
      volumes:
        - name: shim-socket # The shim makes it. Under a wrong path the pod waits, and says why.
          hostPath: {path: /var/lib/kubelet/pod-resources-shim, type: Directory}
        - name: kubelet-config # Where kubeadm puts it. The exporter reads it once, at its start.
          hostPath: {path: /var/lib/kubelet/config.yaml, type: File}
        - name: sys
          hostPath: {path: /sys, type: Directory}
