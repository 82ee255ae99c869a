# Lets the shim's token act as the node that its pod is on, for these verbs alone (KEP-5284).
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podresources-shim-as-its-node
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  - apiGroups: [""]
    resources: [pods]
    verbs:
      - "impersonate-on:associated-node:get"
      - "impersonate-on:associated-node:list"
      - "impersonate-on:associated-node:watch"
  - apiGroups: [""]
    resources: [nodes]
    verbs: ["impersonate-on:associated-node:get"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podresources-shim-as-its-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podresources-shim-as-its-node}
subjects:
  - {kind: ServiceAccount, name: podresources-shim, namespace: podresources-shim}
