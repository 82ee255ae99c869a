"""What is read on a node: the kubelet's socket, checkpoints and settings, sysfs and cgroups."""
