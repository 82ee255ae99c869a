{{- define "shim.fixedConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ include "shim.schedulerName" . }}
# The extender takes the sample itself, and goes on until it has found the nodes that have room.
percentageOfNodesToScore: 100
# The extender wakes a pod when a node has room for it. A longer backoff would hold that pod up.
podMaxBackoffSeconds: 1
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

{{- define "shim.schedulerConfig" -}}
{{- $values := .Values.scheduler }}
{{- $fixed := include "shim.fixedConfig" . | fromYaml }}
{{- range $field := keys ($values.config | default dict) }}
{{- if or (eq $field "profiles") (and (hasKey $fixed $field) (ne $field "leaderElection")) }}
{{- fail (printf "the extender depends on the chart's %s; take it out of scheduler.config, and put plugins into scheduler.profile" $field) }}
{{- end }}
{{- end }}
{{- range $field := list "schedulerName" "percentageOfNodesToScore" }}
{{- if hasKey ($values.profile | default dict) $field }}
{{- fail (printf "the extender depends on the chart's %s; take it out of scheduler.profile" $field) }}
{{- end }}
{{- end }}
{{- $keepsOff := eq (toString (($values.config).leaderElection).leaderElect) "false" }}
{{- if or $keepsOff (regexMatch "(^| )--?(config|secure-port|leader-elect|leader-elect-resource-[a-z]+)(=| |$)" (join " " $values.extraArgs)) }}
{{- fail "the chart sets kube-scheduler's --config, its port and its Lease, and only one replica may bind; take those out of scheduler.extraArgs and scheduler.config" }}
{{- end }}
{{- $profile := merge (dict "schedulerName" $values.name) ($values.profile | default dict) }}
{{- merge $fixed (dict "profiles" (list $profile)) ($values.config | default dict) | toYaml }}
{{- end }}

{{- define "shim.schedulerImage" -}}
{{- $image := .Values.scheduler.image }}
{{- $cluster := .Capabilities.KubeVersion.Version }}
{{- $isMadeUp := and (not (include "shim.knowsCluster" .)) (regexMatch "^v[0-9]+\\.[0-9]+\\.0$" $cluster) }}
{{- if and $isMadeUp (not $image.tag) }}
{{- fail "the cluster's version is not known, and kube-scheduler has to match it; set scheduler.image.tag, or pass --kube-version with the patch number, as in 1.34.3" }}
{{- end }}
{{- /* A provider's version has a suffix, as in v1.33.5-eks-3025e55. Argo CD passes no patch number. */}}
{{- $version := semver ($cluster | trimSuffix "+") }}
{{- $tag := $image.tag | default (printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch) }}
{{- list (printf "%s:%s" $image.repository $tag) $image.digest | compact | join "@" }}
{{- end }}

{{- if .Values.scheduler.enabled }}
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
      {{- /* By this label, `doctor` finds the scheduler under any name. */}}
      {{- $labels := merge (include "shim.schedulerLabels" . | fromYaml) (dict "podresources-shim/scheduler" "true") }}
      labels: {{- merge $labels ($values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := dict "kubectl.kubernetes.io/default-container" "extender" "podresources-shim/config" (include "shim.schedulerConfig" . | sha256sum) }}
      annotations: {{- merge $annotations ($values.podAnnotations | default dict) | toYaml | nindent 8 }}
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
          {{- set (include "shim.container" . | fromYaml) "image" (include "shim.schedulerImage" .) | toYaml | nindent 10 }}
          command:
            - kube-scheduler
            - --config=/etc/scheduler/config.yaml
            # Its health and metrics need no token, as the extender's need none. All else does.
            - --authentication-skip-lookup
            - --authorization-always-allow-paths=/healthz,/metrics
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10259}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 10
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.schedulerLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "shim.schedulerSelector" . | nindent 6 }}
{{- end }}
