# For the scheduler of kubernetes-sigs/scheduler-plugins.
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
          cache:
            informerMode: Shared # Dedicated counts terminated pods, and so never matches the shim.
