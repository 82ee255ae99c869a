# A patch for Volcano's resource-exporter, which dials kubelet.sock in this volume:
#   kubectl -n volcano-system patch daemonset resource-exporter-daemonset --patch-file THIS_FILE
spec:
  template:
    spec:
      volumes:
        - name: pod-resources-sock
          hostPath: {path: /var/lib/kubelet/pod-resources-shim/holders}
