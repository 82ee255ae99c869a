# Values for the shim's chart, on clusters with constrained impersonation (from about 1.36).
# Apply node-scoped-token-rbac.yaml too. docs/security.md says how far this has been checked.
rbac:
  create: false
serviceAccount:
  automountToken: true
extraEnv:
  - {name: PODRESOURCES_SHIM_AS, value: "system:node:$(NODE_NAME)"}
