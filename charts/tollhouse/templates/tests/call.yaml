{{- $plan := include "tollhouse.plan" . | fromYaml }}
{{- $name := include "tollhouse.fullname" . }}
{{- $call := pick .Values.test "tool" "arguments" "status" }}
{{- if and $plan.starter (not $call.tool) }}
  {{- $call = dict "tool" "run_shell" "arguments" (dict "command" "echo hello") "status" "success" }}
{{- end }}
{{- $_ := set $call "admin" (printf "%s://%s-admin:%v" $plan.adminScheme $name $plan.adminPort) }}
{{- if and $plan.exposed (eq $plan.mcpScheme "http") }}
  {{- $_ = set $call "mcp" (printf "http://%s:%v/mcp" $name $plan.mcpPort) }}
  {{- $_ = set $call "host" (.Values.config.allowed_hosts | default (list "") | first) }}
  {{- $_ = set $call "open" (eq (toString .Values.config.auth | lower) "none") }}
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "tollhouse.metadata" (list . "-test" (dict "tollhouse/test" $name)) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- with pick .Values.workload.podSpec "imagePullSecrets" "nodeSelector" "tolerations" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  containers:
    - name: test
      {{- $resources := dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "cpu" "500m" "memory" "128Mi") }}
      {{- include "tollhouse.containerBasics" (list . (dict "resources" $resources)) | nindent 6 }}
      command:
        - python
        - -c
        - | {{- .Files.Get "files/first_call.py" | nindent 10 }}
        {{- /* The kubelet would expand $(NAME). */}}
        - {{ toJson $call | replace "$" "$$" | quote }}
      {{- if and $call.mcp (or .Values.test.existingSecret $plan.generatesTokens) }}
      env:
        - name: TOKEN
          valueFrom:
            secretKeyRef:
              name: {{ .Values.test.existingSecret | default (include "tollhouse.secretName" .) | quote }}
              key: {{ empty .Values.test.existingSecret | ternary "agent-token" "token" }}
      {{- end }}
