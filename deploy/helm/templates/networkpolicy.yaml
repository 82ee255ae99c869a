{{- if or .Values.networkPolicy.enabled .Values.scheduler.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "shim.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "shim.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- $rules := list }}
  {{- $metrics := dict "ports" (list (dict "port" (int .Values.port))) }}
  {{- if not .Values.networkPolicy.enabled }}
  {{- $rules = append $rules $metrics }}
  {{- else if .Values.networkPolicy.from }}
  {{- $rules = append $rules (set $metrics "from" .Values.networkPolicy.from) }}
  {{- end }}
  {{- if .Values.scheduler.enabled }}
  {{- $scheduler := dict "podSelector" (dict "matchLabels" (include "shim.schedulerSelector" . | fromYaml)) }}
  {{- $rules = append $rules (dict "ports" (list (dict "port" (int .Values.scheduler.statePort))) "from" (list $scheduler)) }}
  {{- end }}
  {{- with $rules }}
  ingress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
