# A shared gateway: several replicas on PostgreSQL, a signed policy, and a volume each for the audit log.
#
#   kubectl create secret generic helpdesk --from-literal=token=…
#   kubectl create secret generic database --from-literal=url=postgresql://…
#   helm install gateway charts/tollhouse -f examples/kubernetes/gateway.yaml
shape: gateway

autoscaling: {enabled: true, minReplicas: 2, maxReplicas: 10}
persistence: {enabled: true, size: 20Gi}

resources:
  requests: {cpu: 500m}

env:
  - {name: DATABASE_URL, valueFrom: {secretKeyRef: {name: database, key: url}}}
  - {name: HELPDESK_TOKEN, valueFrom: {secretKeyRef: {name: helpdesk, key: token}}}

config:
  store: {url: "${DATABASE_URL}"}
  upstreams:
    helpdesk: {url: "http://helpdesk.tools.svc:9000/mcp"}
  secrets:
    service_account_helpdesk:
      from: {env: HELPDESK_TOKEN}
      to: {upstream: helpdesk, header: Authorization, format: "Bearer {value}"}

policy:
  bundle:
    url: https://policy.example.com/bundle.tar.gz
    # Put your own key here: the private half of this one was thrown away.
    algorithm: ES256
    publicKey: |
      -----BEGIN PUBLIC KEY-----
      MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEVZCA1e5tSCWmj+dOiAcd299sOfO+
      LYfIucnuHjcEf+kNnFawkJ9bwnMcuK3jhve7GGWOUd91xWl3fIthpTZgKg==
      -----END PUBLIC KEY-----

networkPolicy:
  clients: [{namespaceSelector: {matchLabels: {example.com/agents: "true"}}}]
  admins: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tools}}}]
      ports: [{port: 9000}]
    - to: [{podSelector: {matchLabels: {app.kubernetes.io/name: postgresql}}}]
      ports: [{port: 5432}]
    # The bundle's server.
    - to: [{ipBlock: {cidr: 192.0.2.0/24}}]
      ports: [{port: 443}]

test:
  tool: search_docs
  arguments: {query: vpn}
