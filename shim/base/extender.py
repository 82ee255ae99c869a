"""What the kubectl plugin has to know of the extender."""

PORT = 9443
RESERVED_FOR = "the NUMA zones' room is reserved for"  # A waiting pod's message may have this.
