{{- define "shim.appName" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "shim.name" -}}
{{- $app := include "shim.appName" . }}
{{- if .Values.fullnameOverride }}{{ .Values.fullnameOverride | trunc 63 | trimSuffix "-" }}
{{- else if contains $app .Release.Name }}{{ .Release.Name }}
{{- else }}{{ printf "%s-%s" .Release.Name $app | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "shim.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "shim.name" .) }}
{{- end }}

{{- define "shim.selector" -}}
app.kubernetes.io/name: {{ include "shim.appName" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root context and more labels. None can displace the selector's. */}}
{{- define "shim.labelsWith" -}}
{{- $root := first . }}
{{- $version := dict "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $selector := include "shim.selector" $root | fromYaml }}
{{- merge $selector (last . | default dict) ($root.Values.commonLabels | default dict) $version | toYaml }}
{{- end }}

{{- define "shim.labels" -}}
{{ include "shim.labelsWith" (list . dict) }}
{{- end }}

{{- define "shim.schedulerName" -}}
{{ include "shim.name" . | trunc 53 | trimSuffix "-" }}-scheduler
{{- end }}

{{/* The name differs from the shim's, so that no selector of either takes in the other's pods. */}}
{{- define "shim.schedulerSelector" -}}
app.kubernetes.io/name: {{ printf "%s-scheduler" (include "shim.appName" . | trunc 53) | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shim.schedulerLabels" -}}
{{ merge (include "shim.schedulerSelector" . | fromYaml) (include "shim.labels" . | fromYaml) | toYaml }}
{{- end }}

{{- define "shim.socketDirectory" -}}
{{ .Values.socket.directory | default (printf "%s/pod-resources-shim" .Values.kubeletRoot) | clean }}
{{- end }}

{{- define "shim.devicePluginsDir" -}}
{{ .Values.devicePluginsDir | clean }}
{{- end }}

{{/* YAML reads an unquoted off as false. */}}
{{- define "shim.matchScheduler" -}}
{{ .Values.matchScheduler | default "off" }}
{{- end }}

{{- define "shim.coversCredentials" -}}
{{- if and .Values.checkpoints.enabled .Values.checkpoints.coverCredentials }}true{{ end }}
{{- end }}

{{- define "shim.asksForConfigz" -}}
{{- if and (include "shim.hasToken" .) .Values.kubelet.configz }}true{{ end }}
{{- end }}

{{- define "shim.configzAccount" -}}
{{ include "shim.name" . }}-configz
{{- end }}

{{- define "shim.kubeletRootMounts" -}}
# With propagation, the volumes that the kubelet unmounts are let go here too.
- {name: kubelet-root, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
{{- range .Values.checkpoints.cover }}
- {name: cover, mountPath: /host/kubelet/{{ . }}, readOnly: true}
{{- end }}
{{- end }}

{{- define "shim.hasToken" -}}
{{- $wanted := .Values.serviceAccount.automountToken }}
{{- if ternary .Values.rbac.create $wanted (kindIs "invalid" $wanted) }}true{{ end }}
{{- end }}

{{/* With no cluster, Helm makes a version up, and knows no kinds such as v1/Pod. */}}
{{- define "shim.knowsCluster" -}}
{{- if .Capabilities.APIVersions.Has "v1/Pod" }}true{{ end }}
{{- end }}

{{- define "shim.isNodeScoped" -}}
{{- $scoped := .Values.rbac.nodeScoped }}
{{- if kindIs "invalid" $scoped }}
{{- $scoped = and (include "shim.knowsCluster" .) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- if $scoped }}true{{ end }}
{{- end }}

{{/* Virtual nodes run no DaemonSet's pods, and pin nothing. */}}
{{- define "shim.realNodes" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: type, operator: NotIn, values: [virtual-kubelet]}
          - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
{{- end }}

{{/* What all containers have in common. */}}
{{- define "shim.container" -}}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- $confined := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
image: {{ list $image .Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- mergeOverwrite $confined (.Values.securityContext | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "shim.unprivileged" -}}
runAsNonRoot: true
{{- if not .Values.rbac.useSCC }}{{/* OpenShift picks the user itself. */}}
runAsUser: 65532
{{- end }}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "shim.probes" -}}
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
{{- end }}

{{/* Settings go in the environment, where a command that is run in the pod finds them too. */}}
{{- define "shim.settings" -}}
KUBELET_SOCKET: /run/kubelet/pod-resources/kubelet.sock
LISTEN: /run/shim/kubelet.sock
SOCKET_MODE: {{ .Values.socket.mode | quote }}
TERMINATED: {{ .Values.terminated }}
MATCH_SCHEDULER: {{ include "shim.matchScheduler" . | quote }}
MAX_STALENESS: {{ .Values.maxStaleness }}
SYNC_TIMEOUT: {{ .Values.syncTimeout }}
LOG_LEVEL: {{ .Values.logLevel }}
LOG_FORMAT: {{ .Values.logFormat }}
HTTP: ":{{ .Values.port }}"
SNAPSHOT_PORT: {{ .Values.snapshotPort }}
CGROUP_ROOT: /host/cgroup
{{- if .Values.scheduler.enabled }}
STATE_ADDRESS: ":{{ .Values.scheduler.statePort }}"
{{- end }}
{{- if .Values.rbac.create }}
AS_NODE: "true"
{{- end }}
{{- if .Values.socket.group }}
SOCKET_GROUP: "{{ int .Values.socket.group }}"
{{- end }}
{{- if .Values.checkpoints.enabled }}
CHECKPOINT_SOCKET: /run/checkpoints/reader.sock
{{- else }}
CHECKPOINTS: "false"
{{- end }}
{{- with .Values.kubelet.configFile }}
KUBELET_CONFIG_FILE: /host/kubelet-config
{{- end }}
{{- with .Values.kubelet.settings }}
KUBELET_SETTINGS: {{ toJson . | quote }}
{{- end }}
SPLIT_MEMORY: {{ .Values.splitMemory | quote }}
{{- if .Values.notify.rte }}
NOTIFY_FILE: /run/shim/notify
{{- end }}
{{- if .Values.notify.nfd }}
NOTIFY_DIR: /run/shim/nfd
{{- end }}
{{- end }}

{{- define "shim.validate" -}}
{{- if eq (int .Values.port) (int .Values.snapshotPort) }}
{{- fail "port and snapshotPort are the same; change one" }}
{{- end }}
{{- if and .Values.scheduler.adopt.enabled (not .Values.scheduler.enabled) }}
{{- fail "scheduler.adopt would give pods to a scheduler that is off; set scheduler.enabled=true, or scheduler.adopt.enabled=false" }}
{{- end }}
{{- if .Values.scheduler.enabled }}
{{- if has (int .Values.scheduler.statePort) (list (int .Values.port) (int .Values.snapshotPort)) }}
{{- fail "scheduler.statePort is the same as port or snapshotPort; change one" }}
{{- end }}
{{- if not .Values.checkpoints.enabled }}
{{- fail "the scheduler needs the kubelet's checkpoints; set checkpoints.enabled=true" }}
{{- end }}
{{- if semverCompare "<1.25.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "the scheduler needs Kubernetes 1.25 or later; set scheduler.enabled=false" }}
{{- end }}
{{- end }}
{{- $root := clean .Values.kubeletRoot }}
{{- $own := list $root (printf "%s/pod-resources" $root) (printf "%s/device-plugins" $root) (include "shim.devicePluginsDir" .) }}
{{- if has (include "shim.socketDirectory" .) $own }}
{{- fail "socket.directory is one of the kubelet's own; choose another, or leave it empty" }}
{{- end }}
{{- end }}
