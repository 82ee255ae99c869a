{{- define "shim.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ include "shim.schedulerName" . }}
# The extender takes the sample itself, and goes on until it has found the nodes that have room.
percentageOfNodesToScore: 100
# The extender wakes a pod when a node has room for it. A longer backoff would hold that pod up.
podMaxBackoffSeconds: 1
profiles:
  - schedulerName: {{ .Values.scheduler.name | quote }}
extenders:
  - urlPrefix: http://127.0.0.1:9443
    filterVerb: filter
    {{- with .Values.scheduler.weight }}
    prioritizeVerb: prioritize
    weight: {{ int . }}
    {{- end }}
    preemptVerb: preempt
    bindVerb: bind
    nodeCacheCapable: true
    httpTimeout: 30s
    ignorable: false # Or a bind that the extender refuses would go on to the default binder.
{{- end }}

{{- if include "shim.hasScheduler" . }}
{{- $name := include "shim.schedulerName" . }}
{{- $values := .Values.scheduler }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.schedulerLabels" . | nindent 4 }}
data:
  config.yaml: | {{- include "shim.schedulerConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.schedulerLabels" . | nindent 4 }}
spec:
  replicas: {{ int $values.replicas }}
  selector:
    matchLabels: {{- include "shim.schedulerSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "shim.schedulerLabels" . | nindent 8 }}
        podresources-shim/scheduler: "true" # By this label, `doctor` finds it under any name.
      annotations:
        kubectl.kubernetes.io/default-container: extender
        podresources-shim/config: {{ include "shim.schedulerConfig" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not $values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "shim.schedulerSelector" . | nindent 20 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext: {{- include "shim.unprivileged" . | nindent 8 }}
      containers:
        - name: extender
          {{- include "shim.container" . | nindent 10 }}
          args:
            - extender
            - --daemonset={{ .Release.Namespace }}/{{ include "shim.name" . }}
            - --scheduler-name={{ $values.name }}
            - --extender-port=9443
            - {{ ternary "--preemption" "--no-preemption" $values.preemption }}
            - --http=:9440
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
          ports:
            - {name: http, containerPort: 9440}
          {{- include "shim.probes" . | nindent 10 }}
          resources: {{- toYaml $values.extenderResources | nindent 12 }}
        - name: kube-scheduler
          {{- /* A provider's version has a suffix, as in v1.33.5-eks-3025e55. */}}
          {{- $version := regexFind "v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version }}
          {{- $image := printf "%s:%s" $values.image.repository ($values.image.tag | default $version) }}
          {{- set (include "shim.container" . | fromYaml) "image" $image | toYaml | nindent 10 }}
          command: [kube-scheduler, --config=/etc/scheduler/config.yaml, --secure-port=0]
          # It stops while its extender is down, and so leaves the lead to another replica.
          startupProbe:
            httpGet: {path: /livez, port: 9440}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /livez, port: 9440}
            periodSeconds: 10
            timeoutSeconds: 10
          resources: {{- toYaml $values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/scheduler, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
{{- end }}
