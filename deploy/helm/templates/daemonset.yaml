{{- include "shim.validate" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "shim.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shim.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "shim.selector" . | nindent 6 }}
  # The new pod takes the socket over before the old one is told to stop.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ .Values.maxSurge }}
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- include "shim.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "shim.name" . }}
      automountServiceAccountToken: {{ .Values.rbac.create }}
      # A Service named podresources-shim would otherwise set variables with our prefix.
      enableServiceLinks: false
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        # The kubelet's socket and checkpoints are root's alone.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
        {{- with .Values.socket.group }}
        supplementalGroups: [{{ int . }}]
        {{- end }}
      containers:
        - name: shim
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- range $name, $value := include "shim.settings" . | fromYaml }}
            - {name: PODRESOURCES_SHIM_{{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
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
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Directories only: a mounted file goes stale when its owner replaces it.
          volumeMounts:
            - {name: kubelet-socket, mountPath: /run/kubelet/pod-resources, readOnly: true}
            - {name: shim-socket, mountPath: /run/shim}
            {{- if .Values.checkpoints.enabled }}
            # With propagation, the volumes that the kubelet unmounts are let go here too.
            - {name: kubelet-root, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
            {{- range .Values.checkpoints.cover }}
            - {name: cover, mountPath: /host/kubelet/{{ . }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if .Values.hostCgroups }}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: kubelet-socket
          hostPath: {path: {{ printf "%s/pod-resources" .Values.kubeletRoot | clean | quote }}, type: Directory}
        - name: shim-socket
          hostPath: {path: {{ include "shim.socketDirectory" . | quote }}, type: DirectoryOrCreate}
        {{- if .Values.checkpoints.enabled }}
        - name: kubelet-root
          hostPath: {path: {{ clean .Values.kubeletRoot | quote }}, type: Directory}
        - name: cover
          emptyDir: {}
        {{- end }}
        {{- if .Values.hostCgroups }}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
