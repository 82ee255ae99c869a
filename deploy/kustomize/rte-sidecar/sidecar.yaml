# From deploy/helm, by `make manifests`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rte
  namespace: podresources-shim
spec:
  template:
    metadata:
      labels:
        podresources-shim/container: shim
      annotations:
        podresources-shim/snapshot-port: '9441'
    spec:
      automountServiceAccountToken: false
      initContainers:
      - name: covers
        image: localhost/podresources-shim:0.5.0
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        workingDir: /covers
        command:
        - sh
        - -ec
        - "rm -rf links && mkdir links && cd links\nif [ -d /host/kubelet/pki ]; then\
          \ ln -s /host/kubelet/pki; else mkdir pki; fi\nfor name in kubeconfig bootstrap-kubeconfig\
          \ config.json; do\n  if [ -f /host/kubelet/$name ]; then ln -s /host/kubelet/$name;\
          \ else : >$name; fi\ndone\n"
        resources:
          limits:
            memory: 64Mi
          requests:
            cpu: 1m
            memory: 16Mi
        volumeMounts:
        - name: kubelet-root
          mountPath: /host/kubelet
          readOnly: true
          mountPropagation: HostToContainer
        - name: cover
          mountPath: /host/kubelet/pods
          readOnly: true
        - name: cover
          mountPath: /host/kubelet/plugins
          readOnly: true
        - name: cover-links
          mountPath: /covers
      - name: checkpoints
        image: localhost/podresources-shim:0.5.0
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        args:
        - serve-checkpoints
        - --kubelet-dir=/host/kubelet
        - --device-plugins-dir=/host/device-plugins
        - --checkpoint-socket=/run/checkpoints/reader.sock
        resources:
          limits:
            memory: 64Mi
          requests:
            cpu: 1m
            memory: 16Mi
        volumeMounts:
        - name: checkpoint-socket
          mountPath: /run/checkpoints
        - name: device-plugins
          mountPath: /host/device-plugins
          readOnly: true
        - name: kubelet-root
          mountPath: /host/kubelet
          readOnly: true
          mountPropagation: HostToContainer
        - name: cover
          mountPath: /host/kubelet/pods
          readOnly: true
        - name: cover
          mountPath: /host/kubelet/plugins
          readOnly: true
        - name: cover-links
          mountPath: /covers
          readOnly: true
        - name: cover
          mountPath: /covers/links/pki
          readOnly: true
        - name: file-cover
          mountPath: /covers/links/kubeconfig
          readOnly: true
        - name: file-cover
          mountPath: /covers/links/bootstrap-kubeconfig
          readOnly: true
        - name: file-cover
          mountPath: /covers/links/config.json
          readOnly: true
        restartPolicy: Always
      - name: shim
        image: localhost/podresources-shim:0.5.0
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        args:
        - serve
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: PODRESOURCES_SHIM_AS_NODE
          value: 'true'
        - name: PODRESOURCES_SHIM_CGROUP_ROOT
          value: /host/cgroup
        - name: PODRESOURCES_SHIM_CHECKPOINT_SOCKET
          value: /run/checkpoints/reader.sock
        - name: PODRESOURCES_SHIM_HTTP
          value: :9440
        - name: PODRESOURCES_SHIM_KUBELET_SOCKET
          value: /run/kubelet/pod-resources/kubelet.sock
        - name: PODRESOURCES_SHIM_LISTEN
          value: /run/shim/kubelet.sock
        - name: PODRESOURCES_SHIM_LOG_FORMAT
          value: text
        - name: PODRESOURCES_SHIM_LOG_LEVEL
          value: info
        - name: PODRESOURCES_SHIM_MATCH_SCHEDULER
          value: dedicated
        - name: PODRESOURCES_SHIM_MAX_STALENESS
          value: 5m
        - name: PODRESOURCES_SHIM_NOTIFY_FILE
          value: /run/shim/notify
        - name: PODRESOURCES_SHIM_SNAPSHOT_PORT
          value: '9441'
        - name: PODRESOURCES_SHIM_SOCKET_MODE
          value: '0600'
        - name: PODRESOURCES_SHIM_SPLIT_MEMORY
          value: 'true'
        - name: PODRESOURCES_SHIM_SYNC_TIMEOUT
          value: 10s
        - name: PODRESOURCES_SHIM_TERMINATED
          value: omit
        ports:
        - name: http
          containerPort: 9440
        startupProbe:
          httpGet:
            path: /readyz
            port: 9440
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 90
        livenessProbe:
          httpGet:
            path: /livez
            port: 9440
          periodSeconds: 20
          timeoutSeconds: 10
        resources:
          limits:
            memory: 768Mi
          requests:
            cpu: 10m
            memory: 80Mi
        volumeMounts:
        - name: kubelet-socket
          mountPath: /run/kubelet/pod-resources
          readOnly: true
        - name: shim-socket
          mountPath: /run/shim
        - name: token
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        - name: checkpoint-socket
          mountPath: /run/checkpoints
          readOnly: true
        - name: cgroups
          mountPath: /host/cgroup
          readOnly: true
        restartPolicy: Always
      containers:
      - name: rte
        volumeMounts:
        - name: token
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      volumes:
      - name: token
        projected:
          sources:
          - serviceAccountToken:
              path: token
              expirationSeconds: 3607
          - configMap:
              name: kube-root-ca.crt
              items:
              - key: ca.crt
                path: ca.crt
      - name: kubelet-socket
        hostPath:
          path: /var/lib/kubelet/pod-resources
          type: Directory
      - name: shim-socket
        hostPath: null
        emptyDir: {}
      - name: kubelet-root
        hostPath:
          path: /var/lib/kubelet
          type: Directory
      - name: device-plugins
        hostPath:
          path: /var/lib/kubelet/device-plugins
          type: Directory
      - name: checkpoint-socket
        emptyDir: {}
      - name: cover
        emptyDir: {}
      - name: cover-links
        emptyDir: {}
      - name: file-cover
        hostPath:
          path: /dev/null
          type: CharDevice
      - name: cgroups
        hostPath:
          path: /sys/fs/cgroup
          type: Directory
