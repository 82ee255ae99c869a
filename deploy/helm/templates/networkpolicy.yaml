{{- if .Values.networkPolicy.enabled -}}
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
  {{- with .Values.networkPolicy.from }}
  ingress:
    - ports: [{port: {{ $.Values.port }}}]
      from: {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
