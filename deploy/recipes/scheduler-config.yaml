# For the scheduler of kubernetes-sigs/scheduler-plugins, with its cache on and otherwise as shipped.
# That means informerMode Dedicated, so install the shim with matchScheduler=dedicated.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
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
