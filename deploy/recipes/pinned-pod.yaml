# A pod that gets two exclusive CPUs and its memory from one zone, placed by the chart's scheduler.
apiVersion: v1
kind: Pod
metadata:
  name: pinned
spec:
  schedulerName: numa-scheduler
  containers:
    - name: app
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {cpu: 2, memory: 256Mi} # With no other requests, the pod is Guaranteed.
