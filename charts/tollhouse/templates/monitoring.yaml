{{- $name := include "tollhouse.fullname" . }}
{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "tollhouse.metadata" (list $ "" .serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "tollhouse.podLabels" $ | nindent 6 }}
  endpoints:
    - port: admin
      path: /metrics
      scheme: {{ (include "tollhouse.plan" $ | fromYaml).adminScheme }}
      interval: {{ .serviceMonitor.interval }}
      {{- with .serviceMonitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tollhouse.metadata" (list $ "" .alerts.labels) | nindent 2 }}
spec:
  {{- /* The operator names a job after its Service. */}}
  {{- $scope := printf `job="%s-admin", namespace="%s"` $name $.Release.Namespace }}
  {{- $.Files.Get "files/alerts.yaml" | replace `job="tollhouse"` $scope | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tollhouse.metadata" (list $ "-dashboard" .dashboard.labels) | nindent 2 }}
data:
  tollhouse.json: | {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
