{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "shim.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "shim.name" . }}
  labels: {{- include "shim.labels" . | nindent 4 }}
rules:
  {{- if include "shim.isNodeScoped" . }}
  # The token may act as the node that its pod is on, and only to read pods (KEP-5284).
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  - apiGroups: [""]
    resources: [pods]
    verbs:
      - "impersonate-on:associated-node:get"
      - "impersonate-on:associated-node:list"
      - "impersonate-on:associated-node:watch"
  {{- else }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  {{- end }}
  # For the inspecting commands.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # For the inspecting commands, and to learn the exporter's fingerprint method.
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get]
  {{- with .Values.rbac.useSCC }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ quote . }}]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "shim.name" . }}
  labels: {{- include "shim.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "shim.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "shim.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
