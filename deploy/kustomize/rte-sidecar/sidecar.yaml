apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rte
  namespace: podresources-shim
spec:
  template:
    spec:
      initContainers:
        - name: shim
          image: localhost/podresources-shim:0.1.0
          restartPolicy: Always
          args: [serve]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: PODRESOURCES_SHIM_KUBELET_SOCKET, value: /host/kubelet/pod-resources/kubelet.sock}
            - {name: PODRESOURCES_SHIM_KUBELET_DIR, value: /host/kubelet}
            - {name: PODRESOURCES_SHIM_LISTEN, value: /run/shim/kubelet.sock}
            - {name: PODRESOURCES_SHIM_NOTIFY_FILE, value: /run/shim/notify}
            - {name: PODRESOURCES_SHIM_HTTP, value: ":9440"}
          # The exporter starts once this passes, and exits if the socket is not there.
          startupProbe:
            httpGet: {path: /readyz, port: 9440}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /livez, port: 9440}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests: {cpu: 10m, memory: 80Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shim-socket, mountPath: /run/shim}
            - {name: kubelet-root, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
            - {name: cover, mountPath: /host/kubelet/pods, readOnly: true}
            - {name: cover, mountPath: /host/kubelet/plugins, readOnly: true}
            - {name: cover, mountPath: /host/kubelet/pki, readOnly: true}
      volumes:
        - name: shim-socket
          hostPath: null
          emptyDir: {}
        - name: kubelet-root
          hostPath: {path: /var/lib/kubelet, type: Directory}
        - name: cover
          emptyDir: {}
