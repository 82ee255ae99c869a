"""An extender for the stock kube-scheduler: it places a pod only where the kubelet will admit it.

Each node's shim reports its kubelet's state, and `admission` says what that kubelet would do with a
pod. A report is always a little old, so the extender replays on it the pods that were bound since.
A kubelet admits pods in the order of their bindings, and the extender makes those of one node one
at a time, so the replay is in the right order.

Before a pod is bound, a reservation keeps its room: while kube-scheduler prepares the binding,
while its victims end, or while it is being woken. Room goes to pods in the order of priority.

Read in this order. The first three parts have no I/O, and get their clock from outside.

1. One node: node.py has the stages of a bound pod, forecast.py the states that the kubelet may be
   in, and reservations.py the order of the pods that are not bound yet.
2. All nodes: queue.py follows a pod from filter to bind, and waiting.py gives out the room that
   comes. cluster.py has the limits on a node that does not settle.
3. preemption.py: the victims on one node.
4. verbs.py, binder.py and preemptor.py: the answers to kube-scheduler, and what follows from them.
5. watches.py and shims.py: what the API server and the shims tell.
6. process.py: wires those, the probes and the metrics.
"""
