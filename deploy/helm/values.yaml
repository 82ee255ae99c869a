nameOverride: ""
fullnameOverride: ""
commonLabels: {} # On every object, and on the pods.

image:
  # A published chart names the published image. In a clone, build the Dockerfile and push it where
  # your nodes can pull it: the default there resolves nowhere, so no node runs a stranger's image.
  repository: localhost/podresources-shim
  tag: "" # The chart's appVersion if empty.
  digest: "" # sha256:..., which then decides what is pulled.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# deploy/distributions/ has values for the distributions that differ.
kubeletRoot: /var/lib/kubelet
devicePluginsDir: /var/lib/kubelet/device-plugins # The kubelet writes here whatever its root is.

# Where the shim learns the kubelet's settings, which `fit` and `doctor` go by. The first that
# answers counts.
kubelet:
  # Asks the node's own kubelet for /configz. From 1.33 on, it allows that for nodes/configz.
  configz: true
  configFile: "" # On the host, the file of the kubelet's --config. It has to exist on each node.
  settings: {} # The fields of that file, as in {topologyManagerPolicy: single-numa-node}.

socket:
  directory: "" # On the host. KUBELET_ROOT/pod-resources-shim if empty.
  mode: "0600"
  group: null # A number, for exporters that do not run as root.

# The informerMode of your NodeResourceTopologyMatch plugin: dedicated (its default) or shared.
# With "off", exporters get what the holders' socket serves.
matchScheduler: dedicated
terminated: omit # Or empty, or keep for a dry run.
maxStaleness: 5m
syncTimeout: 10s
logLevel: info
logFormat: text
port: 9440 # Probes and metrics.
snapshotPort: 9441 # On the pod's loopback. --node and --all-nodes reach it by a port-forward.

checkpoints:
  # Adds what init containers and sidecars hold. A second container, with no token and no port,
  # mounts the kubelet's root read-only and hands the shim three files of it.
  enabled: true
  # Directories of that root that not even that container sees. Each has to exist on the node.
  cover: [pods, plugins]
  # Also covers pki/, kubeconfig, bootstrap-kubeconfig and config.json, on each node that has them.
  coverCredentials: true
  resources:
    requests: {cpu: 1m, memory: 16Mi}
    limits: {memory: 64Mi}
splitMemory: true # One memory block for each zone. It needs the checkpoints.

# Files beside the socket that wake an exporter.
notify:
  rte: true # SOCKET_DIRECTORY/notify
  nfd: true # SOCKET_DIRECTORY/nfd/

# Runs the stock kube-scheduler with the shim's extender beside it. A pod opts in with schedulerName.
scheduler:
  enabled: false
  name: numa-scheduler
  # Gives this scheduler each new pod that may take from a zone and names the default one. It needs
  # Kubernetes 1.36, or the gate MutatingAdmissionPolicy. The label podresources-shim/adopt: "false"
  # keeps a pod or a namespace out.
  adopt:
    enabled: false
    namespaceSelector: {} # Each is a label selector, as in {matchLabels: {team: ran}}.
    podSelector: {}
  replicas: 2 # One is the leader.
  # Of the extender's score: alignment first, and then whole zones left free. At 3, a pod's preferred
  # affinity and its spreading each outweigh either. 0 turns the score off.
  weight: 3
  # Whether the extender evicts pods of lower priority where only a zone lacks room. Where the node's
  # totals lack it too, kube-scheduler evicts whatever this is.
  preemption: true
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: "" # The cluster's version if empty.
    digest: ""
  extraArgs: [] # For kube-scheduler, as in [-v=2].
  profile: {} # The plugins and pluginConfig of its one profile.
  config: {} # Other fields of its KubeSchedulerConfiguration, such as clientConnection.
  podLabels: {}
  podAnnotations: {}
  statePort: 9442 # On each shim's pod. A NetworkPolicy lets only the scheduler reach it.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  extenderResources:
    requests: {cpu: 50m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {} # If empty, the replicas prefer different nodes.

# The pod that `helm test` places. It needs a node that pins CPUs.
test:
  schedulerName: "" # If empty, the chart's scheduler, or else the cluster's default one.
  nodeSelector: {} # Added to the shim's.
  tolerations: []

# Mounts the host's cgroups read-only, for three checks of `doctor`.
hostCgroups: true

rbac:
  create: true
  # Whether the token reads only the pods of its own node, by constrained impersonation. If null,
  # it does on Kubernetes 1.36 and later. Set false there if that feature gate is off.
  nodeScoped: null
  # Subjects who may use --node and --all-nodes, as in [{kind: Group, name: sre}].
  askers: []
  useSCC: "" # On OpenShift, the SecurityContextConstraints that the pods may use.
serviceAccount:
  create: true
  name: "" # The release's name if empty.
  annotations: {}
  automountToken: null # Whether the shim's container gets a token. As rbac.create if null.

# With no CPU limit the pod is Burstable, and takes no exclusive CPUs or memory itself.
# docs/performance.md has the measurements.
resources:
  requests: {cpu: 10m, memory: 80Mi}
  limits: {memory: 768Mi} # For all inputs at their limits at once.

# Merged over uid 0 and the default seccomp profile. SELinux options go here.
podSecurityContext: {}
# Merged over no capabilities, no escalation and a read-only root, in each container.
securityContext: {}

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {} # Without a required node affinity, virtual-kubelet and Fargate nodes are left out.
criticalPodsQuota: true # A ResourceQuota for the two system- priority classes, which GKE requires.
maxSurge: 10%
updateStrategy: {} # Replaces the surge. Without one, each node has a moment with no socket.
minReadySeconds: 0
podLabels: {}
podAnnotations: {}
extraEnv: [] # These three go to the shim's container alone.
extraVolumes: []
extraVolumeMounts: []

networkPolicy:
  enabled: false # With the scheduler there is one anyway, which leaves the metrics open.
  from: [] # The peers that may reach the metrics. With none, only the kubelet's probes get in.

# Both need the Prometheus operator's CRDs.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
  relabelings: [] # After the one that sets the label `node`.
  metricRelabelings: []
alerts:
  enabled: false
  labels: {}
  severity: {} # By the alert's name, as in PodresourcesShimDown: critical. The rest are warnings.
  runbookUrl: docs/troubleshooting.md # Where your copy of that page is served.
  job: "" # The job that scrapes the shims. The PodMonitor's if empty.
  schedulerJob: "" # The job that scrapes both ports of the scheduler. The PodMonitor's if empty.
  # PromQL for the nodes that should have a shim. If empty, each Linux node of kube-state-metrics
  # or, with your own nodeSelector or affinity, each of them that had one within a day.
  nodes: ""

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  namespace: "" # The release's if empty.
  labels: {grafana_dashboard: "1"}
  annotations: {}
