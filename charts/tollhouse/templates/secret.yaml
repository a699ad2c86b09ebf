{{- if not .Values.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "tollhouse.fullname" .)).data | default dict }}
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
data: {{- toYaml $data | nindent 2 }}
{{- end }}
