# Makes a kubelet pin pods to one zone. Add the fields below `kind` to its configuration. If that has
# reservations already, keep them and adjust reservedMemory. docs/getting-started.md has the safe order.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
topologyManagerPolicy: single-numa-node
cpuManagerPolicy: static
reservedSystemCPUs: "0" # The static policy needs at least one CPU that no pod gets for itself.
memoryManagerPolicy: Static
# reservedMemory has to be the sum of the three below: 256Mi + 256Mi + 100Mi.
reservedMemory:
  - {numaNode: 0, limits: {memory: 612Mi}}
kubeReserved: {memory: 256Mi}
systemReserved: {memory: 256Mi}
evictionHard:
  memory.available: 100Mi
  # Naming one threshold turns the others off, so these repeat the kubelet's defaults.
  nodefs.available: 10%
  nodefs.inodesFree: 5%
  imagefs.available: 15%
  imagefs.inodesFree: 5%
