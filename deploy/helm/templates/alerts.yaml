{{- if .Values.alerts.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "shim.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shim.labels" . | nindent 4 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: podresources-shim
      rules:
        {{- if ne .Values.terminated "keep" }}
        - alert: PodresourcesShimNotFiltering
          expr: podresources_shim_filtering == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The shim on {{ "{{ $labels.node }}" }} serves the kubelet's replies uncorrected.
        {{- end }}
        - alert: PodresourcesShimCacheStale
          expr: podresources_shim_cache_age_seconds > 60
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: The shim on {{ "{{ $labels.node }}" }} has lost its watch of pods.
        - alert: PodresourcesShimConfirmationsFailing
          expr: |
            increase(podresources_shim_confirmations_total{result="failed"}[5m]) > 0
              unless ignoring (result) increase(podresources_shim_confirmations_total{result="confirmed"}[5m]) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The shim on {{ "{{ $labels.node }}" }} cannot get pods, so it keeps terminated ones.
        - alert: PodresourcesShimKubeletErrors
          expr: |
            sum without (code) (rate(podresources_shim_calls_total{method="List", code!~"OK|CANCELLED"}[5m]))
              / sum without (code) (rate(podresources_shim_calls_total{method="List"}[5m])) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Most List calls to the kubelet on {{ "{{ $labels.node }}" }} fail.
        - alert: PodresourcesShimCheckpointUnreadable
          expr: podresources_shim_checkpoint_state{state="unreadable"} == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The {{ "{{ $labels.checkpoint }}" }} checkpoint on {{ "{{ $labels.node }}" }} cannot be read.
{{- end }}
