cases:
  - &restart
    name: at opening time in winter
    tool: deploy/restart_service
    groups: platform
    time: 2026-01-05T08:00:00Z
    expect: allow
  - {<<: *restart, name: a second earlier, time: "2026-01-05T07:59:59Z", expect: deny}
  - {<<: *restart, name: at opening time in summer, time: "2026-07-06T07:00:00Z", expect: allow}
  - {<<: *restart, name: at closing time, time: "2026-07-06T17:00:00+02:00", expect: deny}
  - {<<: *restart, name: on a Saturday, time: "2026-01-10T11:00:00Z", expect: deny}
