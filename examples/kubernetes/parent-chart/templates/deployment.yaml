{{- $tollhouse := .Subcharts.tollhouse }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: reporter
      app.kubernetes.io/instance: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reporter
        app.kubernetes.io/instance: {{ .Release.Name }}
        {{- include "tollhouse.podLabels" $tollhouse | nindent 8 }}
      annotations:
        {{- include "tollhouse.podAnnotations" $tollhouse | nindent 8 }}
    spec:
      # With a token, and a role that allows it, the agent could read Tollhouse's Secret.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ include "tollhouse.terminationGracePeriodSeconds" $tollhouse }}
      initContainers:
        {{- include "tollhouse.initContainers" $tollhouse | nindent 8 }}
      containers:
        - name: reporter
          image: {{ .Values.image }}
          env:
            {{- include "tollhouse.agentEnv" $tollhouse | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 512Mi}
        {{- include "tollhouse.containers" $tollhouse | nindent 8 }}
      volumes:
        {{- include "tollhouse.volumes" $tollhouse | nindent 8 }}
