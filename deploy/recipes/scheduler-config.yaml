# For the scheduler of kubernetes-sigs/scheduler-plugins, with its cache on and otherwise as shipped.
# That means informerMode Dedicated, which is what the shim expects by default.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: topo-aware-scheduler # By default it would compete for the cluster scheduler's Lease.
profiles:
  - schedulerName: topo-aware-scheduler
    plugins:
      multiPoint:
        enabled:
          - name: NodeResourceTopologyMatch
    pluginConfig:
      - name: NodeResourceTopologyMatch
        args:
          cacheResyncPeriodSeconds: 5
