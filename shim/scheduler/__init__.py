"""An extender for the stock kube-scheduler: it places a pod only where the kubelet will admit it.

Each node's shim reports its kubelet's state, and `admission` says what that kubelet would do with a
pod. A report is always a little old, so the extender replays on it the pods that were bound since.
A kubelet admits pods in the order of their bindings, and the extender makes those of one node one
at a time, so the replay is in the right order.

Filter advises, and bind decides: kube-scheduler filters the next pod before it has bound the last.

Read in this order:

1. node.py: the states of an assumed pod, and the verdict for one node. It has no I/O and no clock.
2. scores.py, cluster.py and waiting.py: the choice among all nodes. They are as pure.
3. verbs.py and binder.py: the answers to kube-scheduler.
4. watches.py and shims.py: what the API server and the shims tell.
5. process.py: wires those, the probes and the metrics.
"""
