{{- if .Values.podMonitor.enabled }}
{{- $selectors := dict (include "shim.name" .) (include "shim.selector" .) }}
{{- if .Values.scheduler.enabled }}
{{- $_ := set $selectors (include "shim.schedulerName" .) (include "shim.schedulerSelector" .) }}
{{- end }}
{{- range $name, $selector := $selectors }}
{{- with $ }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.labelsWith" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  podMetricsEndpoints:
    {{- range $port := ternary (list "http") (list "http" "https") (eq $name (include "shim.name" .)) }}
    - port: {{ $port }}
      {{- if eq $port "https" }}
      scheme: https
      tlsConfig: {insecureSkipVerify: true} # kube-scheduler signs its own certificate, and gets no token.
      {{- end }}
      interval: {{ $.Values.podMonitor.interval }}
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        {{- with $.Values.podMonitor.relabelings }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $.Values.podMonitor.metricRelabelings }}
      metricRelabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
