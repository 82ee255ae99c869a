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
  {{- with .Values.minReadySeconds }}
  minReadySeconds: {{ int . }}
  {{- end }}
  {{- with .Values.updateStrategy }}
  updateStrategy: {{- toYaml . | nindent 4 }}
  {{- else }}
  # The new pod takes the socket over before the old one is told to stop.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ .Values.maxSurge }}
      maxUnavailable: 0
  {{- end }}
  template:
    metadata:
      {{- /* By this label, --node and --all-nodes find the shim under any name. */}}
      {{- $labels := merge (dict "podresources-shim/container" "shim") (.Values.podLabels | default dict) }}
      {{- if .Values.scheduler.enabled }}
      {{- $_ := set $labels "podresources-shim/scheduler" "true" }}
      {{- end }}
      labels: {{- include "shim.labelsWith" (list . $labels) | nindent 8 }}
      {{- $annotations := dict "kubectl.kubernetes.io/default-container" "shim" "podresources-shim/snapshot-port" (int .Values.snapshotPort | toString) }}
      {{- if .Values.scheduler.enabled }}
      {{- $_ := set $annotations "podresources-shim/state-port" (int .Values.scheduler.statePort | toString) }}
      {{- end }}
      annotations: {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "shim.serviceAccount" . | quote }}
      automountServiceAccountToken: false # The shim's container alone mounts it.
      # A Service named podresources-shim would otherwise set variables with our prefix.
      enableServiceLinks: false
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "imagePullSecrets" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity: {{- merge dict (.Values.affinity | default dict) (include "shim.realNodes" . | fromYaml) | toYaml | nindent 8 }}
      {{- /* The kubelet's socket and checkpoints are root's alone. */}}
      {{- $context := dict "runAsUser" 0 "seccompProfile" (dict "type" "RuntimeDefault") }}
      {{- $context = mergeOverwrite $context (.Values.podSecurityContext | default dict) }}
      {{- with .Values.socket.group }}
      {{- $_ := set $context "supplementalGroups" (append ($context.supplementalGroups | default list) (int .)) }}
      {{- end }}
      securityContext: {{- toYaml $context | nindent 8 }}
      {{- $credentialFiles := list "kubeconfig" "bootstrap-kubeconfig" "config.json" }}
      {{- if include "shim.coversCredentials" . }}
      initContainers:
        # A cover on a path that is missing would stop the container. So each is mounted on a link
        # to that path or, on a node without it, on a stand-in.
        - name: covers
          {{- include "shim.container" . | nindent 10 }}
          workingDir: /covers
          command:
            - sh
            - -ec
            - |
              rm -rf links && mkdir links && cd links
              if [ -d /host/kubelet/pki ]; then ln -s /host/kubelet/pki; else mkdir pki; fi
              for name in {{ join " " $credentialFiles }}; do
                if [ -f /host/kubelet/$name ]; then ln -s /host/kubelet/$name; else : >$name; fi
              done
          resources: {{- .Values.checkpoints.resources | toYaml | nindent 12 }}
          volumeMounts:
            {{- include "shim.kubeletRootMounts" . | nindent 12 }}
            - {name: cover-links, mountPath: /covers}
      {{- end }}
      containers:
        - name: shim
          {{- include "shim.container" . | nindent 10 }}
          args: [serve]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if include "shim.asksForConfigz" . }}
            - name: PODRESOURCES_SHIM_KUBELET_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            {{- if .Values.rbac.create }}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: PODRESOURCES_SHIM_CONFIGZ_ACCOUNT
              value: $(POD_NAMESPACE)/{{ include "shim.configzAccount" . }}
            {{- end }}
            {{- end }}
            {{- range $name, $value := include "shim.settings" . | fromYaml }}
            - {name: PODRESOURCES_SHIM_{{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          {{- include "shim.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          # Directories only: a mounted file goes stale when its owner replaces it.
          volumeMounts:
            - {name: kubelet-socket, mountPath: /run/kubelet/pod-resources, readOnly: true}
            - {name: shim-socket, mountPath: /run/shim}
            {{- if include "shim.hasToken" . }}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- end }}
            {{- if .Values.checkpoints.enabled }}
            - {name: checkpoint-socket, mountPath: /run/checkpoints, readOnly: true}
            {{- end }}
            {{- if .Values.hostCgroups }}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
            {{- end }}
            {{- if .Values.kubelet.configFile }}
            # Its directory may hold the node's keys. The shim notices if this file is replaced.
            - {name: kubelet-config, mountPath: /host/kubelet-config, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- if .Values.checkpoints.enabled }}
        - name: checkpoints
          {{- include "shim.container" . | nindent 10 }}
          args:
            - serve-checkpoints
            - --kubelet-dir=/host/kubelet
            - --device-plugins-dir=/host/device-plugins
            - --checkpoint-socket=/run/checkpoints/reader.sock
          resources: {{- .Values.checkpoints.resources | toYaml | nindent 12 }}
          volumeMounts:
            - {name: checkpoint-socket, mountPath: /run/checkpoints}
            - {name: device-plugins, mountPath: /host/device-plugins, readOnly: true}
            {{- include "shim.kubeletRootMounts" . | nindent 12 }}
            {{- if include "shim.coversCredentials" . }}
            - {name: cover-links, mountPath: /covers, readOnly: true}
            - {name: cover, mountPath: /covers/links/pki, readOnly: true}
            {{- range $credentialFiles }}
            - {name: file-cover, mountPath: /covers/links/{{ . }}, readOnly: true}
            {{- end }}
            {{- end }}
        {{- end }}
      volumes:
        {{- if include "shim.hasToken" . }}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3607}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        - name: kubelet-socket
          hostPath: {path: {{ printf "%s/pod-resources" .Values.kubeletRoot | clean | quote }}, type: Directory}
        - name: shim-socket
          hostPath: {path: {{ include "shim.socketDirectory" . | quote }}, type: DirectoryOrCreate}
        {{- if .Values.checkpoints.enabled }}
        - name: kubelet-root
          hostPath: {path: {{ clean .Values.kubeletRoot | quote }}, type: Directory}
        - name: device-plugins
          hostPath: {path: {{ include "shim.devicePluginsDir" . | quote }}, type: Directory}
        - name: checkpoint-socket
          emptyDir: {}
        - name: cover
          emptyDir: {}
        {{- end }}
        {{- if include "shim.coversCredentials" . }}
        - name: cover-links
          emptyDir: {}
        - name: file-cover
          hostPath: {path: /dev/null, type: CharDevice}
        {{- end }}
        {{- if .Values.hostCgroups }}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- end }}
        {{- with .Values.kubelet.configFile }}
        - name: kubelet-config
          hostPath: {path: {{ quote . }}, type: File}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
