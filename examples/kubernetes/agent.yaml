# Tollhouse beside an agent, which finds it in $TOLLHOUSE_URL and $TOLLHOUSE_TOKEN.
# Only Tollhouse mounts the helpdesk's credential. The policy comes from Git.
#
#   kubectl create secret generic helpdesk --from-literal=token=…
#   helm install support charts/tollhouse -f examples/kubernetes/agent.yaml
shape: agent

workload:
  containers:
    - name: agent
      image: registry.example.com/support-agent:1.0
      securityContext: {runAsUser: 1000, readOnlyRootFilesystem: true}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {cpu: "1", memory: 512Mi}

volumes:
  - {name: helpdesk, secret: {secretName: helpdesk}}
volumeMounts:
  - {name: helpdesk, mountPath: /run/credentials/helpdesk, readOnly: true}

config:
  upstreams:
    helpdesk: {url: "http://helpdesk.tools.svc:9000/mcp"}
  secrets:
    service_account_helpdesk:
      from: {file: /run/credentials/helpdesk/token}
      to: {upstream: helpdesk, header: Authorization, format: "Bearer {value}"}

policy:
  git: {repo: "https://git.example.com/security/policy.git", ref: main, path: policy}

networkPolicy:
  # For the whole pod, the agent included.
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tools}}}]
      ports: [{port: 9000}]
    # The Git server, and the agent's model.
    - to: [{ipBlock: {cidr: 192.0.2.0/24}}]
      ports: [{port: 443}]
