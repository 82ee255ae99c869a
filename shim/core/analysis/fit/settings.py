"""The kubelet's settings, as far as they are given or can be told from the node."""

from typing import NamedTuple

from shim.core.admission.config import Config, Policy, Scope
from shim.core.analysis.inspection import Inspection


class Known(NamedTuple):
    policy: Policy | None = None
    scope: Scope | None = None
    full_pcpus_only: bool = False
    assumed: tuple[str, ...] = ()

    def config(self, policy: Policy, scope: Scope = Scope.CONTAINER) -> Config:
        """The arguments stand in for what is not known."""
        return Config(self.policy or policy, self.scope or scope, self.full_pcpus_only)


def find(node: Inspection, given: Known) -> Known:
    published, known = node.snapshot.published, given
    if published and not known.policy and published.topology_policy in tuple(Policy):
        known = known._replace(policy=Policy(published.topology_policy))
    if published and not known.scope and published.topology_scope in tuple(Scope):
        known = known._replace(scope=Scope(published.topology_scope))
    rejections = {pod.rejection for pod in (node.snapshot.pods or {}).values()}
    if not known.full_pcpus_only and "SMTAlignmentError" in rejections:
        why = "full-pcpus-only is taken to be on: a pod here has an SMTAlignmentError."
        known = known._replace(full_pcpus_only=True, assumed=(why,))
    return known
