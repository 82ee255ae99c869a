"""The most that the shim takes in. Whatever is within these fits the chart's memory limit."""

MIB = 2**20

REPLY_BYTES = 20 * MIB  # Exporters accept 16 MiB.
DECODED_ALLOCATABLE_BYTES = 2 * MIB  # A larger one is passed on, and not kept.
REQUEST_BYTES = 2**14  # The largest real one has two names.
STATE_BYTES = 4 * MIB  # For the extender. A device takes some 50 bytes of it.
PODS = 52_000
LIST_PAGE_BYTES = 24 * MIB
OBJECT_BYTES = 8 * MIB  # One API object, watch event, checkpoint or manifest.
JSON_VALUES = 250_000  # Each costs some hundred bytes once it is decoded.
MANAGER_VALUES = 30_000  # In the CPU or memory checkpoint. A container takes one to six.
DEVICE_VALUES = 100_000  # In the device checkpoint's entries. A device takes one.
JSON_DEPTH = 10_000  # What the API server's own parser accepts.
CPUS = 8192  # The most that a Linux kernel can be built for.
ZONES = 1024
