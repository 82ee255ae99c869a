{{- define "shim.policyVersion" -}}
{{- $offered := .Capabilities.APIVersions }}
{{- $isAssumed := and (not (include "shim.knowsCluster" .)) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- if or $isAssumed ($offered.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") }}v1
{{- else if $offered.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}v1beta1
{{- else }}
{{- fail "scheduler.adopt needs MutatingAdmissionPolicy: Kubernetes 1.36, or 1.34 with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true on the API server; or set scheduler.adopt.enabled=false" }}
{{- end }}
{{- end }}

{{- if .Values.scheduler.adopt.enabled }}
{{- $name := include "shim.schedulerName" . }}
{{- $optOut := dict "key" "podresources-shim/adopt" "operator" "NotIn" "values" (list "false") }}
apiVersion: admissionregistration.k8s.io/{{ include "shim.policyVersion" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "shim.schedulerLabels" . | nindent 4 }}
spec:
  failurePolicy: Ignore # A fault in this policy leaves the pod to the default scheduler.
  reinvocationPolicy: IfNeeded # Webhooks run after policies, and one may add a device.
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
        - {{ toJson $optOut }}
    objectSelector:
      matchExpressions:
        - {{ toJson $optOut }}
  matchConditions:
    - name: goes-to-the-default-scheduler
      expression: object.spec.?schedulerName.orValue("") in ["", "default-scheduler"] && object.spec.?nodeName.orValue("") == ""
    - name: is-no-mirror-pod
      expression: '!("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}))'
    # Our scheduler and the shims need the network's pods, which many clusters run outside kube-system.
    - name: is-not-critical
      expression: '!object.spec.?priorityClassName.orValue("").startsWith("system-")'
  # These say the same as PodSpec.may_take_from_zones in shim/model/pods.py.
  variables:
    - name: ofContainers
      expression: >-
        object.spec.containers.map(c, dyn(c.?resources.orValue({})))
        + object.spec.?initContainers.orValue([]).map(c, dyn(c.?resources.orValue({})))
    - name: ofPod
      expression: dyn(object.spec.?resources.orValue({}))
    - name: isGuaranteed
      expression: >-
        (size(variables.ofPod.?requests.orValue({})) > 0 ? [variables.ofPod] : variables.ofContainers)
        .all(r, ["cpu", "memory"].all(name,
          name in r.?limits.orValue({}) && name in r.?requests.orValue({})
          && quantity(string(r.limits[name])).isGreaterThan(quantity("0"))
          && quantity(string(r.limits[name])).compareTo(quantity(string(r.requests[name]))) == 0))
    - name: asksForDevices
      expression: >-
        variables.ofContainers.exists(r, r.?requests.orValue({})
          .exists(name, name.contains("/") && !name.contains("kubernetes.io/")))
    - name: requiresAlignment
      expression: object.metadata.?annotations[?"podresources-shim/require-aligned"].orValue("").lowerAscii() == "true"
  # A policy is called again only if its conditions held the first time, so the resources are none of them.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.isGuaranteed || variables.asksForDevices || variables.requiresAlignment
          ? [JSONPatch{op: "add", path: "/spec/schedulerName", value: {{ .Values.scheduler.name | quote }}}] : []
---
apiVersion: admissionregistration.k8s.io/{{ include "shim.policyVersion" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "shim.schedulerLabels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  matchResources:
    namespaceSelector: {{ toJson .Values.scheduler.adopt.namespaceSelector }}
    objectSelector: {{ toJson .Values.scheduler.adopt.podSelector }}
{{- end }}
