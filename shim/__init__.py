"""The kubelet's podresources API, corrected. The command is public; these modules are not."""

__version__ = "0.5.0"
