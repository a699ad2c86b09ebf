{{- if not .Values.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "tollhouse.fullname" .)).data | default dict }}
{{- /* A cluster answers a list even when it is empty. `helm template` has none to ask. */}}
{{- $blind := not (or $data (lookup "v1" "Secret" .Release.Namespace "")) }}
{{- range include "tollhouse.secretKeys" . | fromYamlArray }}
  {{- if not (hasKey $data .) }}
    {{- $_ := set $data . (eq . "signing-key.pem" | ternary (genPrivateKey "ed25519") (randAlphaNum 43) | b64enc) }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tollhouse.metadata" (list . "") | nindent 2 }}
  annotations:
    {{- /* The audit log outlives the release, and is verified with this key. */}}
    helm.sh/resource-policy: keep
type: Opaque
{{- if $blind }}
# The next rendering has other keys, which must not replace these. Name a Secret in existingSecret.
immutable: true
{{- end }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
