{{/* Short enough for the longest suffix, and for a StatefulSet's revision label. */}}
{{- define "tollhouse.fullname" -}}
{{- $name := contains "tollhouse" .Release.Name | ternary .Release.Name (printf "%s-tollhouse" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 52 -}}
{{- $name = printf "%s-%s" (trunc 43 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* A label of its own selects the pods, so that a parent chart keeps its app.kubernetes.io labels. */}}
{{- define "tollhouse.podLabels" -}}
tollhouse/instance: {{ include "tollhouse.fullname" . | quote }}
{{- end -}}

{{- define "tollhouse.labels" -}}
app.kubernetes.io/name: tollhouse
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes a list: the context, the name's suffix, and optionally more labels. */}}
{{- define "tollhouse.metadata" -}}
{{- $ := first . -}}
name: {{ print (include "tollhouse.fullname" $) (index . 1) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- $more := eq (len .) 3 | ternary (last .) dict }}
  {{- mergeOverwrite (include "tollhouse.labels" $ | fromYaml) $more | toYaml | nindent 2 }}
{{- end -}}

{{- define "tollhouse.image" -}}
{{- with .Values.image -}}
{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end -}}

{{- define "tollhouse.secretName" -}}
{{- .Values.existingSecret | default (include "tollhouse.fullname" .) -}}
{{- end -}}
