---
# Source: podresources-shim/templates/quota.yaml
# GKE admits pods of these two classes only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: podresources-shim
  namespace: "podresources-shim"
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}

---
# Source: podresources-shim/templates/configz.yaml
# A kubelet's certificate cannot be checked as a rule, so it gets a token that opens /configz alone.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podresources-shim-configz
  namespace: "podresources-shim"
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
automountServiceAccountToken: false
---
# Source: podresources-shim/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "podresources-shim"
  namespace: "podresources-shim"
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
---
# Source: podresources-shim/templates/askers.yaml
# What --node and --all-nodes need. It has no pods of other namespaces: specs can hold secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podresources-shim-asker
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
# Source: podresources-shim/templates/configz.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podresources-shim-configz
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
rules:
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
---
# Source: podresources-shim/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podresources-shim
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # For the inspecting commands.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # For the inspecting commands, and to learn the exporter's fingerprint method.
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get]
---
# Source: podresources-shim/templates/configz.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podresources-shim-configz
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podresources-shim-configz
subjects:
  - kind: ServiceAccount
    name: podresources-shim-configz
    namespace: "podresources-shim"
---
# Source: podresources-shim/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podresources-shim
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podresources-shim
subjects:
  - kind: ServiceAccount
    name: "podresources-shim"
    namespace: "podresources-shim"

---
# Source: podresources-shim/templates/askers.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podresources-shim-asker
  namespace: "podresources-shim"
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # To tell which nodes the shim is not meant for.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]

---
# Source: podresources-shim/templates/configz.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podresources-shim-configz
  namespace: "podresources-shim"
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [podresources-shim-configz]
    verbs: [create]
---
# Source: podresources-shim/templates/configz.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podresources-shim-configz
  namespace: "podresources-shim"
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podresources-shim-configz
subjects:
  - kind: ServiceAccount
    name: "podresources-shim"
    namespace: "podresources-shim"

---
# Source: podresources-shim/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podresources-shim
  namespace: "podresources-shim"
  labels:
    app.kubernetes.io/instance: podresources-shim
    app.kubernetes.io/name: podresources-shim
    app.kubernetes.io/version: 0.5.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "podresources-shim"
      app.kubernetes.io/instance: "podresources-shim"
  # The new pod takes the socket over before the old one is told to stop.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: podresources-shim
        app.kubernetes.io/name: podresources-shim
        app.kubernetes.io/version: 0.5.0
        podresources-shim/container: shim
      annotations:
        kubectl.kubernetes.io/default-container: shim
        podresources-shim/snapshot-port: "9441"
    spec:
      serviceAccountName: "podresources-shim"
      automountServiceAccountToken: false # The shim's container alone mounts it.
      # A Service named podresources-shim would otherwise set variables with our prefix.
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
      securityContext:
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # A cover on a path that is missing would stop the container. So each is mounted on a link
        # to that path or, on a node without it, on a stand-in.
        - name: covers
          image: "localhost/podresources-shim:0.5.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          workingDir: /covers
          command:
            - sh
            - -ec
            - |
              rm -rf links && mkdir links && cd links
              if [ -d /host/kubelet/pki ]; then ln -s /host/kubelet/pki; else mkdir pki; fi
              for name in kubeconfig bootstrap-kubeconfig config.json; do
                if [ -f /host/kubelet/$name ]; then ln -s /host/kubelet/$name; else : >$name; fi
              done
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 1m
              memory: 16Mi
          volumeMounts:
            # With propagation, the volumes that the kubelet unmounts are let go here too.
            - {name: kubelet-root, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
            - {name: cover, mountPath: /host/kubelet/pods, readOnly: true}
            - {name: cover, mountPath: /host/kubelet/plugins, readOnly: true}
            - {name: cover-links, mountPath: /covers}
      containers:
        - name: shim
          image: "localhost/podresources-shim:0.5.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args: [serve]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: PODRESOURCES_SHIM_KUBELET_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: PODRESOURCES_SHIM_CONFIGZ_ACCOUNT
              value: $(POD_NAMESPACE)/podresources-shim-configz
            - {name: PODRESOURCES_SHIM_AS_NODE, value: "true"}
            - {name: PODRESOURCES_SHIM_CGROUP_ROOT, value: "/host/cgroup"}
            - {name: PODRESOURCES_SHIM_CHECKPOINT_SOCKET, value: "/run/checkpoints/reader.sock"}
            - {name: PODRESOURCES_SHIM_HTTP, value: ":9440"}
            - {name: PODRESOURCES_SHIM_KUBELET_SOCKET, value: "/run/kubelet/pod-resources/kubelet.sock"}
            - {name: PODRESOURCES_SHIM_LISTEN, value: "/run/shim/kubelet.sock"}
            - {name: PODRESOURCES_SHIM_LOG_FORMAT, value: "text"}
            - {name: PODRESOURCES_SHIM_LOG_LEVEL, value: "info"}
            - {name: PODRESOURCES_SHIM_MATCH_SCHEDULER, value: "dedicated"}
            - {name: PODRESOURCES_SHIM_MAX_STALENESS, value: "5m"}
            - {name: PODRESOURCES_SHIM_NOTIFY_DIR, value: "/run/shim/nfd"}
            - {name: PODRESOURCES_SHIM_NOTIFY_FILE, value: "/run/shim/notify"}
            - {name: PODRESOURCES_SHIM_SNAPSHOT_PORT, value: "9441"}
            - {name: PODRESOURCES_SHIM_SOCKET_MODE, value: "0600"}
            - {name: PODRESOURCES_SHIM_SPLIT_MEMORY, value: "true"}
            - {name: PODRESOURCES_SHIM_SYNC_TIMEOUT, value: "10s"}
            - {name: PODRESOURCES_SHIM_TERMINATED, value: "omit"}
          ports:
            - {name: http, containerPort: 9440}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            limits:
              memory: 768Mi
            requests:
              cpu: 10m
              memory: 80Mi
          # Directories only: a mounted file goes stale when its owner replaces it.
          volumeMounts:
            - {name: kubelet-socket, mountPath: /run/kubelet/pod-resources, readOnly: true}
            - {name: shim-socket, mountPath: /run/shim}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: checkpoint-socket, mountPath: /run/checkpoints, readOnly: true}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
        - name: checkpoints
          image: "localhost/podresources-shim:0.5.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args:
            - serve-checkpoints
            - --kubelet-dir=/host/kubelet
            - --device-plugins-dir=/host/device-plugins
            - --checkpoint-socket=/run/checkpoints/reader.sock
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 1m
              memory: 16Mi
          volumeMounts:
            - {name: checkpoint-socket, mountPath: /run/checkpoints}
            - {name: device-plugins, mountPath: /host/device-plugins, readOnly: true}
            # With propagation, the volumes that the kubelet unmounts are let go here too.
            - {name: kubelet-root, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
            - {name: cover, mountPath: /host/kubelet/pods, readOnly: true}
            - {name: cover, mountPath: /host/kubelet/plugins, readOnly: true}
            - {name: cover-links, mountPath: /covers, readOnly: true}
            - {name: cover, mountPath: /covers/links/pki, readOnly: true}
            - {name: file-cover, mountPath: /covers/links/kubeconfig, readOnly: true}
            - {name: file-cover, mountPath: /covers/links/bootstrap-kubeconfig, readOnly: true}
            - {name: file-cover, mountPath: /covers/links/config.json, readOnly: true}
      volumes:
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3607}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
        - name: kubelet-socket
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: shim-socket
          hostPath: {path: "/var/lib/kubelet/pod-resources-shim", type: DirectoryOrCreate}
        - name: kubelet-root
          hostPath: {path: "/var/lib/kubelet", type: Directory}
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: Directory}
        - name: checkpoint-socket
          emptyDir: {}
        - name: cover
          emptyDir: {}
        - name: cover-links
          emptyDir: {}
        - name: file-cover
          hostPath: {path: /dev/null, type: CharDevice}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
