cases:
  - {name: a select, tool: warehouse/query, arguments: {sql: "SELECT name FROM customers;"}, expect: allow}
  - name: a select with a common table
    tool: warehouse/query
    arguments: {sql: "with recent as (select * from orders) select count(*) from recent"}
    expect: allow
  - {name: a delete, tool: warehouse/query, arguments: {sql: "DELETE FROM customers"}, expect: deny}
  - {name: a second statement, tool: warehouse/query, arguments: {sql: "SELECT 1; DROP TABLE a"}, expect: deny}
  - name: a delete inside a common table
    tool: warehouse/query
    arguments: {sql: "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone"}
    expect: {effect: deny, reason: read-only}
  - {name: select into, tool: warehouse/query, arguments: {sql: "SELECT * INTO copy FROM orders"}, expect: deny}
  - {name: no statement, tool: warehouse/query, expect: deny}
