# Values for OpenShift. docs/security.md says why no narrower SELinux type will do.
podSecurityContext:
  seLinuxOptions: {type: spc_t, level: s0}
rbac:
  useSCC: privileged # The built-in one that allows that type and host paths. The pod stays unprivileged.
matchScheduler: shared # As the NUMA Resources Operator sets its scheduler from 4.20 on.
