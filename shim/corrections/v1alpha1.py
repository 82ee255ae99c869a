"""Makes the v1alpha1 List from the true holders' v1 List, of which it is a part.

Its own entries show no CPUs or memory, so they could not tell two pods of one name apart. It has
no zones either, so no exporter reads it.
"""

from shim.api import v1alpha1_pb2 as v1alpha1


def from_v1(data: bytes) -> bytes:
    """Both versions have the same field numbers for pods, containers and devices."""
    reply = v1alpha1.ListPodResourcesResponse.FromString(data)
    reply.DiscardUnknownFields()
    return reply.SerializeToString()
