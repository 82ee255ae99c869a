{{- if .Values.rbac.create }}
{{- $name := printf "%s-asker" (include "shim.name" .) }}
# What --node and --all-nodes need. It has no pods of other namespaces: specs can hold secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "shim.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.labels" . | nindent 4 }}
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
  {{- if .Values.scheduler.enabled }}
  # To tell which pod of the scheduler leads.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  {{- end }}
{{- if .Values.rbac.askers }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "shim.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: {{- toYaml $.Values.rbac.askers | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
