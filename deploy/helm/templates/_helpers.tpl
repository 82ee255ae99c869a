{{- define "shim.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}
{{- else }}{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "shim.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shim.labels" -}}
{{ include "shim.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "shim.socketDirectory" -}}
{{ .Values.socket.directory | default (printf "%s/pod-resources-shim" .Values.kubeletRoot) | clean }}
{{- end }}

{{/* Settings go in the environment, so that commands run by kubectl exec share them. */}}
{{- define "shim.settings" -}}
KUBELET_SOCKET: /run/kubelet/pod-resources/kubelet.sock
LISTEN: /run/shim/kubelet.sock
SOCKET_MODE: {{ .Values.socket.mode | quote }}
TERMINATED: {{ .Values.terminated }}
MAX_STALENESS: {{ .Values.maxStaleness }}
SYNC_TIMEOUT: {{ .Values.syncTimeout }}
LOG_LEVEL: {{ .Values.logLevel }}
LOG_FORMAT: {{ .Values.logFormat }}
HTTP: ":{{ .Values.port }}"
CGROUP_ROOT: /host/cgroup
{{- if .Values.socket.group }}
SOCKET_GROUP: "{{ int .Values.socket.group }}"
{{- end }}
{{- if .Values.checkpoints.enabled }}
KUBELET_DIR: /host/kubelet
{{- end }}
{{- if .Values.splitMemory }}
SPLIT_MEMORY: "true"
{{- end }}
{{- if .Values.notify.rte }}
NOTIFY_FILE: /run/shim/notify
{{- end }}
{{- if .Values.notify.nfd }}
NOTIFY_DIR: /run/shim/nfd
{{- end }}
{{- end }}

{{- define "shim.validate" -}}
{{- if and .Values.splitMemory (not .Values.checkpoints.enabled) }}
{{- fail "splitMemory reads the kubelet's checkpoints; set checkpoints.enabled=true" }}
{{- end }}
{{- $root := clean .Values.kubeletRoot }}
{{- if has (include "shim.socketDirectory" .) (list $root (printf "%s/pod-resources" $root) (printf "%s/device-plugins" $root)) }}
{{- fail "socket.directory is one of the kubelet's own; choose another, or leave it empty" }}
{{- end }}
{{- end }}
