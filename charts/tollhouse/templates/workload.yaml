{{- if .Values.workload.create }}
{{- $plan := include "tollhouse.plan" . | fromYaml }}
{{- $name := include "tollhouse.fullname" . }}
{{- $selector := include "tollhouse.podLabels" . | fromYaml }}
{{- $placed := include "tollhouse.placedContainers" . | fromYaml }}
{{- $volumes := include "tollhouse.volumes" . | fromYamlArray }}
{{- $given := deepCopy .Values.workload.podSpec }}

{{- $private := list "tollhouse-state" }}
{{- range $volumes }}{{ $private = append $private .name }}{{ end }}
{{- $own := list }}
{{- range .Values.workload.containers }}
  {{- $defaults := dict "securityContext" (dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL"))) }}
  {{- if eq $.Values.shape "server" }}
    {{- with include "tollhouse.serverLifecycle" $ | fromYaml }}{{ $_ := set $defaults "lifecycle" . }}{{ end }}
    {{- if dig "lifecycle" "preStop" "" . }}{{ $_ := unset $defaults "lifecycle" }}{{ end }}
  {{- end }}
  {{- $container := mergeOverwrite $defaults (deepCopy .) }}
  {{- if eq $.Values.shape "agent" }}
    {{- $_ := set $container "env" (concat (include "tollhouse.agentEnv" $ | fromYamlArray) (.env | default list)) }}
  {{- end }}
  {{- $own = append $own $container }}
{{- end }}
{{- range concat $own ($given.initContainers | default list) }}
  {{- $container := .name }}
  {{- range .volumeMounts }}
    {{- if has .name $private }}
      {{- fail (printf "the container %s mounts %s, which is Tollhouse's; its own go in workload.volumes" $container .name) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $pod := dict "serviceAccountName" $name "terminationGracePeriodSeconds" $plan.grace }}
{{- if $plan.several }}
  {{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" $selector) }}
  {{- $_ := set $pod "topologySpreadConstraints" (list $spread) }}
{{- end }}
{{- $pod = mergeOverwrite $pod $given }}
{{- with concat $placed.initContainers ($given.initContainers | default list) }}
  {{- $_ := set $pod "initContainers" . }}
{{- end }}
{{- $_ := set $pod "containers" (concat $own $placed.containers) }}
{{- $_ = set $pod "volumes" (concat $volumes .Values.workload.volumes) }}
{{- $annotations := dict "kubectl.kubernetes.io/default-container" ($own | first | default (dict "name" "tollhouse")).name }}
apiVersion: apps/v1
kind: {{ .Values.persistence.enabled | ternary "StatefulSet" "Deployment" }}
metadata: {{- include "tollhouse.metadata" (list . "") | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.workload.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  {{- if .Values.persistence.enabled }}
  serviceName: {{ $name }}-admin
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    {{- /* No version label: an upgrade may not change a claim's template. */}}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: tollhouse-state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.persistence.size }}}}
        {{- with .Values.persistence.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  {{- end }}
  template:
    metadata:
      labels:
        {{- mergeOverwrite (include "tollhouse.labels" . | fromYaml) .Values.workload.podLabels $selector | toYaml | nindent 8 }}
      annotations:
        {{- mergeOverwrite $annotations .Values.workload.podAnnotations (include "tollhouse.podAnnotations" . | fromYaml) | toYaml | nindent 8 }}
    spec: {{- toYaml $pod | nindent 6 }}
{{- if not $given.serviceAccountName }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tollhouse.metadata" (list . "") | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
