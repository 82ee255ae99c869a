# The shim and an exporter that you manage: the NUMA Resources Operator's has no socket setting.
# Both run as spc_t: docs/security.md says why no narrower SELinux type will do.
# Apply ../namespace first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - ../rte
  - scc.yaml
patches:
  - target: {kind: DaemonSet}
    patch: |
      - op: add
        path: /spec/template/spec/securityContext/seLinuxOptions
        value: {type: spc_t, level: s0}
  - patch: | # As the NUMA Resources Operator sets its scheduler from 4.20 on.
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: podresources-shim, namespace: podresources-shim}
      spec:
        template:
          spec:
            containers:
              - name: shim
                env: [{name: PODRESOURCES_SHIM_MATCH_SCHEDULER, value: shared}]
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: rte, namespace: podresources-shim}
      spec:
        template:
          spec:
            volumes:
              - name: kubelet-config
                hostPath: {path: /etc/kubernetes/kubelet.conf}
