"""Stubs generated from protos/ by `make stubs`, and the methods' names."""

LIST = "/v1.PodResourcesLister/List"
GET = "/v1.PodResourcesLister/Get"
ALLOCATABLE = "/v1.PodResourcesLister/GetAllocatableResources"
LIST_V1ALPHA1 = "/v1alpha1.PodResourcesLister/List"
REJECTIONS = "/podresources_shim.Shim/Rejections"  # Our own. It answers with rejections.json.
WATCH_STATE = "/podresources_shim.States/Watch"
