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
    verbs: [get, create, update]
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
      nodeSelector: {kubernetes.io/os: linux}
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
            # These two must say what your kubelets are set to.
            - {name: TOPOLOGY_MANAGER_POLICY, value: single-numa-node}
            - {name: TOPOLOGY_MANAGER_SCOPE, value: container}
          resources:
            requests: {cpu: 10m, memory: 48Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shim-socket, mountPath: /run/shim}
            - {name: sys, mountPath: /host/sys, readOnly: true}
      volumes:
        - name: shim-socket
          hostPath: {path: /var/lib/kubelet/pod-resources-shim, type: DirectoryOrCreate}
        - name: sys
          hostPath: {path: /sys, type: Directory}
