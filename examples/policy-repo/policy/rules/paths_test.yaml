cases:
  - {name: a file inside, tool: files/read_file, arguments: {path: /srv/workspace/notes.md}, expect: allow}
  - {name: a file outside, tool: files/read_file, arguments: {path: /srv/other/notes.md}, expect: deny}
  - {name: climbing out, tool: files/read_file, arguments: {path: /srv/workspace/../other}, expect: deny}
  - {name: a folder with a longer name, tool: files/read_file, arguments: {path: /srv/workspace2/a}, expect: deny}
  - {name: a relative path, tool: files/read_file, arguments: {path: notes.md}, expect: deny}
  - {name: not text, tool: files/read_file, arguments: {path: [/srv/workspace/a]}, expect: deny}
  - name: moving a file out
    tool: files/move_file
    arguments: {source: /srv/workspace/a, destination: /tmp/a}
    expect: {effect: deny, reason: "`destination`"}
  - name: several inside
    tool: files/read_multiple_files
    arguments: {paths: [/srv/workspace/a, /srv/workspace/b]}
    expect: allow
  - name: one of several outside
    tool: files/read_multiple_files
    arguments: {paths: [/srv/workspace/a, /tmp/b]}
    expect: deny
