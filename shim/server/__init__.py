"""What runs on each node: it proxies the kubelet's podresources socket, and corrects the replies.

The kubelet's List has dead pods, and lacks what init containers hold. So for each call the server
holds that List against the kubelet's checkpoints and the API server's pods, and `decide` says who
really holds what. No input is older than the List, and in doubt a holding stays listed.

Read in this order:

1. corrections/decision.py: the rules, with no I/O.
2. corrector.py: how the inputs of one decision are gathered. podwatch.py, lookups.py and
   allocatable.py each keep one of them current.
3. service.py and handlers.py: the answer to each method. upstream.py calls the kubelet.
4. listener.py: how a new shim takes the sockets over from an old one.
5. process.py: wires those, the wake-ups of exporters, the metrics and the snapshots.
"""
