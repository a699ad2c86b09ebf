cases:
  - &refund {name: a small refund, tool: billing/refund, groups: support, arguments: {amount: 100}, expect: allow}
  - <<: *refund
    name: a large refund
    arguments: {amount: 100.01}
    expect: {effect: approve, approval: finance}
  - <<: *refund
    name: a very large refund needs two people, quickly
    arguments: {amount: 5000}
    expect:
      effect: approve
      terms: {approval: [{group: finance, count: 2}], approval_expire_seconds: 300}
  - {<<: *refund, name: past the ceiling, arguments: {amount: 5001}, expect: deny}
  - {<<: *refund, name: a negative amount, arguments: {amount: -5}, expect: deny}
  - {<<: *refund, name: an amount as text, arguments: {amount: "9"}, expect: deny}
  - {<<: *refund, name: no amount, arguments: {}, expect: deny}
