"""Whether the kubelet would admit a pod, worked out in the kubelet's own steps.

Admission takes each container in turn, init containers first, and gives nothing back on the way:

1. The device, CPU and memory managers are hint providers. For each resource, a provider gives
   topology hints: every affinity, or set of zones, that has enough free. A hint is preferred if it
   is as narrow as an empty node would allow. (hints.py, and the three *_manager.py)
2. The topology manager merges those into one hint, and its policy may reject the pod. Under the pod
   scope, steps 1 and 2 happen once, for the whole pod. (topology_manager.py)
3. Each provider allocates, from the merged affinity first. That can fail too.
4. Last, the requests of all pods have to fit the Node's allocatable. (totals.py)

`admit.admit` runs these steps on a `state.KubeletState`. Some of them depend on chance, or on what
no input tells. There the provider branches, and the admission is run again for each other branch
(branches.py). So the result is every verdict that is possible, and what decides between them.

Docstrings name the function of pkg/kubelet that a step stands for.
"""
