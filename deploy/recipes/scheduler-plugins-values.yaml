# Values for the chart as-a-second-scheduler of kubernetes-sigs/scheduler-plugins, v0.30.6 or later.
# Under an older one, this scheduler would compete for the Lease of the cluster's own.
scheduler:
  name: topo-aware-scheduler
  leaderElect: true # By its Lease, `doctor` sees that it runs.
controller:
  replicaCount: 0 # Only other plugins need it.
plugins:
  enabled: [NodeResourceTopologyMatch]
  disabled: []
pluginConfig:
  - name: NodeResourceTopologyMatch
    args:
      cacheResyncPeriodSeconds: 5
