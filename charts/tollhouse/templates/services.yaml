{{- $plan := include "tollhouse.plan" . | fromYaml }}
{{- /* Apart from MCP, so that a load balancer never exposes it. */}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tollhouse.metadata" (list . "-admin" (include "tollhouse.podLabels" . | fromYaml)) | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "tollhouse.podLabels" . | nindent 4 }}
  ports:
    - {name: admin, port: {{ $plan.adminPort }}, targetPort: {{ $plan.adminPort }}, appProtocol: {{ $plan.adminScheme }}}
{{- if $plan.exposed }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tollhouse.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector: {{- include "tollhouse.podLabels" . | nindent 4 }}
  ports:
    - {name: mcp, port: {{ $plan.mcpPort }}, targetPort: {{ $plan.mcpPort }}, appProtocol: {{ $plan.mcpScheme }}}
{{- end }}
