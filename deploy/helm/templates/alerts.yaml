{{/* Takes the root context, the end of the alert's name, and its summary. */}}
{{- define "shim.alert" -}}
{{- $alerts := (index . 0).Values.alerts }}
{{- $name := printf "PodresourcesShim%s" (index . 1) -}}
alert: {{ $name }}
labels: {severity: {{ get ($alerts.severity | default dict) $name | default "warning" | quote }}}
annotations:
  summary: {{ index . 2 | replace "NODE" "{{ $labels.node }}" | quote }}
  runbook_url: {{ printf "%s#%s" $alerts.runbookUrl (lower $name) | quote }}
{{- end }}

{{- if .Values.alerts.enabled }}
{{- $job := .Values.alerts.job | default (printf "%s/%s" .Release.Namespace (include "shim.name" .)) }}
{{- $up := printf "up{job=%q}" $job }}
{{- $nodes := `kube_node_info{os_image!~"Windows.*"}` }}
{{- $virtual := `kube_node_spec_taint{key=~"virtual-kubelet.io/provider|eks.amazonaws.com/compute-type"}` }}
{{- $nodes = printf "(%s unless on (node) %s)" $nodes $virtual }}
{{- if or .Values.affinity (omit (.Values.nodeSelector | default dict) "kubernetes.io/os") }}
{{- $nodes = printf "%s and on (node) count_over_time(%s[1d])" $nodes $up }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "shim.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.labelsWith" (list . .Values.alerts.labels) | nindent 4 }}
spec:
  groups:
    - name: podresources-shim
      rules:
        {{- if or .Values.podMonitor.enabled .Values.alerts.job }}{{/* Else the job is not known. */}}
        - {{ include "shim.alert" (list . "Missing" "NODE has no shim.") | nindent 10 | trim }}
          expr: {{ printf "max by (node) (%s) unless on (node) %s" (.Values.alerts.nodes | default $nodes) $up | quote }}
          for: 10m
        - {{ include "shim.alert" (list . "Down" "The shim on NODE does not answer.") | nindent 10 | trim }}
          expr: {{ printf "max by (node) (%s) == 0" $up | quote }}
          for: 5m
        {{- end }}
        {{- if not .Values.scheduler.enabled }}{{/* That needs no exporter. */}}
        - {{ include "shim.alert" (list . "NoClient" "No exporter has called the shim on NODE for 15 minutes.") | nindent 10 | trim }}
          expr: |
            time() - podresources_shim_last_list_timestamp_seconds > 900
              and time() - process_start_time_seconds > 900
        {{- end }}
        - {{ include "shim.alert" (list . "RejectionBurst" "The kubelet on NODE is rejecting many pods.") | nindent 10 | trim }}
          expr: sum without (reason) (increase(podresources_shim_rejections_total[10m])) >= 5
        {{- if ne .Values.terminated "keep" }}
        - {{ include "shim.alert" (list . "NotFiltering" "The shim on NODE serves the kubelet's replies uncorrected.") | nindent 10 | trim }}
          expr: podresources_shim_filtering == 0
          for: 5m
        - {{ include "shim.alert" (list . "Unmatched" "A scheduler with its cache on cannot take the figures of NODE.") | nindent 10 | trim }}
          expr: podresources_shim_unmatched_seconds > 300
        {{- end }}
        - {{ include "shim.alert" (list . "CacheStale" "The shim on NODE has lost its watch of pods.") | nindent 10 | trim }}
          expr: podresources_shim_cache_age_seconds > 60
          for: 1m
        - {{ include "shim.alert" (list . "ConfirmationsFailing" "The shim on NODE cannot get pods, so it keeps terminated ones.") | nindent 10 | trim }}
          expr: |
            increase(podresources_shim_confirmations_total{result="failed"}[5m]) > 0
              unless ignoring (result) increase(podresources_shim_confirmations_total{result="confirmed"}[5m]) > 0
          for: 10m
        - {{ include "shim.alert" (list . "KubeletErrors" "Most List calls to the kubelet on NODE fail.") | nindent 10 | trim }}
          expr: |
            sum without (code) (rate(podresources_shim_calls_total{method="List", code!~"OK|CANCELLED"}[5m]))
              / sum without (code) (rate(podresources_shim_calls_total{method="List"}[5m])) > 0.5
          for: 10m
        - {{ include "shim.alert" (list . "CheckpointUnreadable" "The {{ $labels.checkpoint }} checkpoint on NODE cannot be read.") | nindent 10 | trim }}
          expr: podresources_shim_checkpoint_state{state="unreadable"} == 1
          for: 5m
        {{- if .Values.scheduler.enabled }}
        {{- if or .Values.podMonitor.enabled .Values.alerts.schedulerJob }}
        {{- $job := .Values.alerts.schedulerJob | default (printf "%s/%s" .Release.Namespace (include "shim.schedulerName" .)) }}
        - {{ include "shim.alert" (list . "SchedulerDown" "A replica of the scheduler on NODE does not answer.") | nindent 10 | trim }}
          expr: {{ printf "min by (node, pod) (up{job=%q}) == 0" $job | quote }}
          for: 5m
        - {{ include "shim.alert" (list . "SchedulerHasNoLeader" "No replica of the scheduler leads, so its pods stay Pending.") | nindent 10 | trim }}
          expr: {{ printf "absent(leader_election_master_status{job=%q} == 1)" $job | quote }}
          for: 2m
        {{- end }}
        - {{ include "shim.alert" (list . "BoundPodRejected" "A kubelet has rejected a pod that the extender bound.") | nindent 10 | trim }}
          expr: sum without (reason) (increase(podresources_shim_extender_rejections_total[10m])) > 0
        - {{ include "shim.alert" (list . "NodesWithoutState" "The extender sends no pinned pods to some nodes, since it lacks their state.") | nindent 10 | trim }}
          expr: podresources_shim_extender_nodes_without_state > 0
          for: 10m
        - {{ include "shim.alert" (list . "NodesRejecting" "Some kubelets keep rejecting pods with {{ $labels.reason }}, for a cause that their state hides.") | nindent 10 | trim }}
          expr: max_over_time(podresources_shim_extender_rejecting_nodes[2m]) > 0
          for: 5m
        {{- end }}
{{- end }}
