image:
  # Build the Dockerfile and push it where your nodes can pull it. The default resolves nowhere,
  # so that no node runs a stranger's image of the same name.
  repository: localhost/podresources-shim
  tag: "" # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# k0s: /var/lib/k0s/kubelet. MicroK8s: /var/snap/microk8s/common/var/lib/kubelet.
kubeletRoot: /var/lib/kubelet

socket:
  directory: "" # On the host. KUBELET_ROOT/pod-resources-shim if empty.
  mode: "0600"
  group: null # A number, for exporters that do not run as root.

terminated: omit # Or empty, or keep for a dry run.
maxStaleness: 5m
syncTimeout: 10s
logLevel: info
logFormat: text
port: 9440 # Probes and metrics.

checkpoints:
  # Mounts the kubelet's root read-only, to add what init containers and sidecars hold.
  enabled: true
  # Directories of that root that the shim must not see. Each has to exist on the node.
  cover: [pods, plugins, pki]
splitMemory: false

# Files beside the socket that wake an exporter.
notify:
  rte: false # SOCKET_DIRECTORY/notify
  nfd: false # SOCKET_DIRECTORY/nfd/

# Mounts the host's cgroups read-only, for two checks of `doctor`.
hostCgroups: true

rbac:
  create: true # If false, the pod gets no token either.

# With no CPU limit the pod is Burstable, and takes no exclusive CPUs or memory itself.
# docs/performance.md has the measurements.
resources:
  requests: {cpu: 10m, memory: 80Mi}
  limits: {memory: 256Mi}

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
maxSurge: 10%
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Both need the Prometheus operator's CRDs.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
