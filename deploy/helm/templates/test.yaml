{{- $test := .Values.test }}
{{- $own := ternary .Values.scheduler.name "default-scheduler" .Values.scheduler.enabled }}
# `helm test` passes if this pod is placed, and then runs on two CPUs of its own in one zone.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "shim.name" . | trunc 58 | trimSuffix "-" }}-test
  namespace: {{ .Release.Namespace | quote }}
  {{- /* With the selector's labels, the DaemonSet would take the pod for its own. */}}
  labels: {{- omit (include "shim.labels" . | fromYaml) "app.kubernetes.io/name" | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  schedulerName: {{ $test.schedulerName | default $own | quote }}
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  nodeSelector: {{- merge dict ($test.nodeSelector | default dict) (.Values.nodeSelector | default dict) | toYaml | nindent 4 }}
  {{- with (.Values.affinity).nodeAffinity }}
  affinity: {{- dict "nodeAffinity" . | toYaml | nindent 4 }}
  {{- end }}
  {{- with $test.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  securityContext: {{- include "shim.unprivileged" . | nindent 4 }}
  containers:
    - name: pinned
      {{- include "shim.container" . | nindent 6 }}
      command:
        - python3
        - -c
        - |
          import os, pathlib, sys
          cpus = sorted(os.sched_getaffinity(0))
          if len(cpus) != 2 or os.cpu_count() == 2:
              sys.exit(f"The pod runs on {len(cpus)} shared CPUs. Is cpuManagerPolicy static on its node?")
          system = pathlib.Path("/sys/devices/system/cpu")
          zones = {link.name.removeprefix("node") for cpu in cpus for link in system.glob(f"cpu{cpu}/node*")}
          if len(zones) > 1:
              sys.exit(f"The pod's CPUs {cpus} are in two zones. See its node's topologyManagerPolicy.")
          print(f"The pod is pinned to CPUs {cpus} in zone {min(zones, default=0)}.")
      resources:
        limits: {cpu: 2, memory: 64Mi}
