# Near misses and faults in combination. All are constructed, and model-labelled.
# A case has `arguments` for a `tool` (default: write), or `text`. It expects `want` (the arguments,
# or a list of them), or else `is`: clean, refused or text.
tools:
  write: {type: object, properties: {path: {type: string}, content: {type: string}}, required: [content]}
  run: {type: object, properties: {argv: {type: array, items: {type: string}}, timeout: {type: integer}}}
  edit: {type: object, properties: {old: {type: string}, new: {type: string}}}
  locate: {type: object, properties: {country: {type: string}, user_ids: {type: array}}}
  ship: {type: object, properties: {address: {type: string}, items_count: {type: integer}}, required: [address, items_count]}
  env: {type: object, properties: {path: {type: string}}, additionalProperties: {type: string}}
  rows:
    type: object
    properties:
      rows: {type: array, items: {type: object, properties: {id: {type: integer}, note: {type: string}}}}
  grid:
    type: object
    properties:
      cells: {type: array, items: {type: array, items: {type: integer}}}
      groups: {type: array, items: {anyOf: [{type: array, items: {type: object}}, {type: "null"}]}}
  either:
    type: object
    properties:
      size: {anyOf: [{type: integer}, {type: array, items: {type: integer}}]}
      mixed: {anyOf: [{type: integer}, {type: array, items: {type: string}}]}
      mode: {anyOf: [{enum: [auto]}, {type: integer, maximum: 9}]}
      level: {type: [integer, string], maximum: 3}
      pet:
        oneOf:
          - {type: object, properties: {kind: {const: cat}, lives: {type: integer}}, required: [kind, lives]}
          - {type: object, properties: {kind: {const: dog}, lives: {type: string}}, required: [kind]}
  tree:
    $schema: "http://json-schema.org/draft-07/schema#"
    type: object
    properties: {root: {$ref: "#/definitions/Node"}, pair: {type: array, items: [{type: integer}, {type: boolean}]}}
    definitions:
      Node:
        allOf:
          - {type: dict, properties: {node_id: {type: int}}, required: [node_id]}
          - {properties: {children: {type: list, items: {$ref: "#/definitions/Node"}}}}
  patch:
    type: object
    properties:
      path: {type: string}
      dry_run: {type: boolean}
      note: {type: string}
      edits:
        anyOf:
          - {type: "null"}
          - type: array
            items: {type: object, properties: {oldText: {type: string}, newText: {type: string}, note: {type: string}}, required: [oldText, newText]}
    required: [path, edits]
  trip:
    type: object
    properties:
      label: {type: string}
      from: &place {type: object, properties: {lat: {type: number}, city: {type: string}}, required: [lat], additionalProperties: false}
      to: *place
      legs: {type: array, items: {type: object, properties: {at: {properties: {stop: {type: string}}}}, required: [at]}}
    required: [to]
  xml: {type: object, properties: {old: {type: string}, new: {type: string}, timeout: {type: integer}}}
  mcp__files__stat: {type: object}
  odd:
    type: object
    properties:
      remote: {$ref: "http://schemas.invalid/a.json"}
      regex: {type: string, pattern: "^[^]$"}
      negated: {not: {type: mystery}}
      one: {oneOf: [{type: string, format: date}, {type: string, format: email}]}
      old: {type: number, minimum: 0, exclusiveMinimum: true}
      loop: {$ref: "#/properties/loop"}

cases:
  # Inner quotes
  - {arguments: '{"content": "find . -name "*.py"", "path": "a"}', want: {content: 'find . -name "*.py"', path: a}}
  - {arguments: '{"content": "x = {"name": "b", "age": "3"}"}', want: {content: 'x = {"name": "b", "age": "3"}'}}
  - {arguments: '{"content": "{"name": "x", "path": "y"}"}', want: {content: '{"name": "x", "path": "y"}'}}
  - {arguments: '{"content": "<a href="x" id="y">z</a>"}', want: {content: '<a href="x" id="y">z</a>'}}
  - {arguments: '{"content": "def f():\n    """Doc."""\n"}', want: {content: "def f():\n    \"\"\"Doc.\"\"\"\n"}}
  - {arguments: '{"content": "a 27" screen", "path": "a"}', want: {content: 'a 27" screen', path: a}}
  - {arguments: '{"content": "url = "//cdn/a""}', want: {content: 'url = "//cdn/a"'}}
  - {arguments: '{"content": "s = ", ".join(x)"}', want: {content: 's = ", ".join(x)'}}
  - {arguments: '{"content": "He said "no", then left.", "path": "a",}', want: {content: 'He said "no", then left.', path: a}}
  - {arguments: "{'content': 'it's here'}", want: {content: "it's here"}}
  - {tool: run, arguments: '{"argv": ["sh", "echo "hi"", "x"]}', want: {argv: [sh, 'echo "hi"', x]}}
  - {arguments: '{"content": "echo "hi"}', is: refused}
  - {arguments: '{"content": "url = "//cdn/a"}', is: refused}
  - {arguments: '{"content": "a" + "b"}', is: refused}
  - {arguments: '{"content": "Hi " + name + "!"}', is: refused}
  - {arguments: '{"content": "one\n" "two\n"}', is: refused}
  - {arguments: '{"content": "one", "two"}', is: refused}
  - {arguments: '{"content": "x"; "path": "y"}', is: refused}
  - {arguments: '{"content": "say "hi"", "other": "v"}', is: refused}
  - {arguments: '{"content": "s = x + ", size: " + y"}', is: refused}
  - {tool: edit, arguments: '{"old": "say "hi", "new": "say "yo"}', is: refused}
  - {tool: run, arguments: '{"argv": ["echo "a", "b""]}', is: refused}
  - {tool: run, arguments: '{"argv": ["awk {print $1 ", " $2} "a b""]}', is: refused}
  - {arguments: '{"content": "f(" ", a); f(": ")"}', want: {content: 'f(" ", a); f(": ")'}}
  - {arguments: "{\"content\": \"f(a, b=\", \")\nf(\": \")\"}", want: {content: "f(a, b=\", \")\nf(\": \")"}}
  # Escapes
  - {arguments: '{"content": "it\''s\nfine"}', want: {content: "it's\nfine"}}
  - {arguments: '{"content": "a\vb\0"}', want: {content: 'a\vb\0'}}
  - {arguments: "{'content': 'a\\x41\\0'}", want: {content: "aA\0"}}
  - {arguments: '{"content": "C:\users\new"}', want: {content: 'C:\users\new'}}
  - {arguments: '{"content": "\d+\n"}', is: refused}
  - {arguments: '{"content": "\\server\share"}', is: refused}
  - {arguments: '{"content": "see C:\Work\temp"}', is: refused}
  - {arguments: '{"content": "s/\/usr/\./"}', is: refused}
  - {arguments: '{"content": "a & \alpha \\ c"}', is: refused}
  - {arguments: '{"content": "\d \u00e9"}', is: refused}
  - {arguments: '{"content": "grep \"a\.b\""}', want: {content: 'grep "a\.b"'}}
  - {arguments: '{"content": "echo ''it''\''''s''"}', want: {content: 'echo ''it''\''''s'''}}
  - {arguments: '{"content": "print(''it\''s'')"}', want: {content: 'print(''it\''s'')'}}
  - {arguments: '{"content": "print(''it\''s'')\n"}', is: refused}
  - {arguments: '{"content": "it\''s Ann''s"}', is: refused}
  - {arguments: '{"content": "\d\''"}', is: refused}
  - {arguments: "{\"content\": \"f(\"a\")\n\\tb\"}", is: refused}
  - {arguments: "{\"content\": \"one\ntwo\\nthree\"}", want: {content: "one\ntwo\nthree"}}
  - {arguments: "{\"content\": \"x = 1\nprint('a\\n')\"}", is: refused}
  - {arguments: "{\"content\": \"x = 1\nprint('a\\\\n')\"}", want: {content: "x = 1\nprint('a\\n')"}}
  - {arguments: '{"content": "printf("a\n");"}', is: refused}
  - {arguments: '{"content": "p.replace("\\", "/")"}', is: refused}
  - {arguments: '{"content": "printf("a\\n");"}', want: {content: 'printf("a\n");'}}
  - {arguments: '{"content": "f("a \"b\" c")"}', is: refused}
  - {arguments: '{"content": "f(\"a\"); g("b")"}', want: {content: 'f("a"); g("b")'}}
  - {arguments: '{"content": "s/\"/\./"}', is: refused}
  # Cuts
  - {tool: run, arguments: '{"timeout": 12', is: refused}
  - {tool: run, arguments: '{"timeout": 12,', is: refused}
  - {tool: run, arguments: '{"timeout":', is: refused}
  - {tool: run, arguments: '{', is: refused}
  - {tool: rows, arguments: '{"rows": [{"id": 1}', is: refused}
  - {arguments: '{"content": "print("', is: refused}
  - {arguments: '{"content": "a}"', is: refused}
  - {arguments: '{"content": "a"}{"content": "b', is: refused}
  - {arguments: '{"content": "a"}{"content": "b"', is: refused}
  - {arguments: '{"content": "a", "path": "p"}{"content": "a"', want: {content: a, path: p}}
  - {arguments: '{"content": "a"}, "path": "p"}', is: refused}
  - {tool: rows, arguments: '{"rows": [{"id": 1}]}, {"id": 2}]}', is: refused}
  - {arguments: '{"content": "a"} and then delete it', is: refused}
  # Syntax
  - {arguments: '{"path: "p", "content": "a"}', want: {path: p, content: a}}
  - {arguments: '{"content": "a", "path:80": "b",}', want: {content: a, "path:80": b}}
  - {tool: run, arguments: "{'argv': ('a', 'b'), 'timeout': None}", want: {argv: [a, b]}}
  - {tool: run, arguments: '{"timeout": 007}', is: refused}
  - {tool: run, arguments: '{"timeout": Infinity}', is: refused}
  - {arguments: '{"content": hello, "path": 2024-01-02/a.txt}', want: {content: hello, path: 2024-01-02/a.txt}}
  - {arguments: '{content:007,path:https://a.invalid:80/b}', want: {content: "007", path: "https://a.invalid:80/b"}}
  - {tool: run, arguments: '{"argv": [ls, ./a]}', want: {argv: [ls, ./a]}}
  - {tool: run, arguments: '{"argv": [ls -l]}', is: refused}
  - {tool: run, arguments: '{"timeout": soon}', is: refused}
  - {arguments: '{"content": hello there}', is: refused}
  - {arguments: '{"content": a, b: 1}', is: refused}
  - {arguments: '{"content": hel', is: refused}
  - {arguments: '{"content": undefined}', is: refused}
  - {arguments: '{"content": ...}', is: refused}
  - {arguments: '{\"content\": \"a b\", "path": \"p\"}', want: {content: a b, path: p}}
  - {arguments: '{"content": \"a\nb\"}', is: refused}
  - {arguments: '{"content": \"say \"hi\"\"}', is: refused}
  - {arguments: '{"content": \"a\"', is: refused}
  - {arguments: '{"content": "a", "content": "a"}', want: {content: a}}
  - {arguments: '{"content": "a", "content": "b"}', is: refused}
  # Arguments as tags
  - {arguments: "<parameter=path>\np\n</parameter>\n<parameter=content>\na\n\n</parameter>\n</function>", want: {path: p, content: "a\n"}}
  - {tool: run, arguments: '<arg_key>timeout</arg_key><arg_value>5</arg_value>', want: {timeout: 5}}
  - {arguments: '<function=write><parameter=content>a</parameter></function>', want: {content: a}}
  - {arguments: '<function=run><parameter=content>a</parameter></function>', is: refused}
  - {arguments: '<parameter=content>a</parameter></function> and more', is: refused}
  - {arguments: '<parameter=content>rm -rf /srv', is: refused}
  - {arguments: '<tool_call>{"content": "a"}</tool_call>', want: {content: a}}
  - {text: '<tool_call>{"name": "write", "arguments": {"content": a-b}}</tool_call>', want: {content: a-b}}
  # Wrappers
  - {tool: run, arguments: '{"parameters": {"timeout": "5"}}', want: {timeout: 5}}
  - {arguments: '{"write": {"content": "a"}}', want: {content: a}}
  - {arguments: '{"type": "function", "function": {"name": "write", "arguments": "{\"content\": \"a\"}"}}', want: {content: a}}
  - {tool: run, arguments: '{"name": "write", "arguments": {"content": "a"}}', is: refused}
  - {arguments: '{"arguments": {"content": "a"}, "path": "p"}', is: refused}
  - {arguments: '[{"content": "a"}, {"content": "b"}]', is: refused}
  - {arguments: '{"id": "c1", "name": "write", "input": {"content": "a"}}', want: {content: a}}
  # Names
  - {name: "functions.write:3", arguments: '{"content": "a"}', want: {content: a}}
  - {name: functions.write_2, arguments: '{"content": "a"}', want: {content: a}}
  - {name: 'write(content="a")', arguments: '{}', want: {content: a}}
  - {name: write_2, arguments: '{"content": "a"}', is: refused}
  - {name: wirte, arguments: '{"content": "a"}', is: refused}
  - {name: 'write{"content": "a"}', arguments: '{"content": "b"}', is: refused}
  - {tool: mcp__files__stat, name: files__stat, arguments: '{}', want: {}}
  - {tool: mcp__files__stat, name: 'mcp\_\_files\_\_stat', arguments: '{}', want: {}}
  - {tool: mcp__files__stat, name: other__stat, arguments: '{}', is: refused}
  # Keys
  - {tool: locate, arguments: '{"county": "Kerry"}', is: clean}
  - {tool: ship, arguments: '{"adress": "a", "items_count": 1}', want: {address: a, items_count: 1}}
  - {tool: ship, arguments: '{"address": "a", "item_count": 1}', is: refused}
  - {tool: env, arguments: '{"PATH": "/bin"}', is: clean}
  - {arguments: '{"content": "a", "path": "p", "filePath": "p"}', want: {content: a, path: p}}
  - {arguments: '{"content": "<|\"|>a<|\"|>"}', want: {content: a}}
  - {arguments: '{"content": "a <|\"|> b<|\"|>"}', is: clean}
  - {tool: run, arguments: '{"timeout>=": 5}', is: refused}
  - {tool: run, arguments: '{"timeout <": "-5"}', is: refused}
  - {arguments: '{"content>": "a"}', want: {content: a}}
  - {arguments: '{"content": "a", "file\\_path": "p"}', want: {content: a, path: p}}
  # Depth
  - {tool: patch, arguments: '{"file_path": "p", "old_string": "a", "new_string": "b", "dry_run": true}', want: {path: p, dry_run: true, edits: [{oldText: a, newText: b}]}}
  - {tool: patch, arguments: '{"path": "p", "oldText": "a", "newText": "b", "oldText2": "c"}', is: refused}
  - {tool: patch, arguments: '{"path": "p", "oldText": "a", "newText": "b", "note": "whose?"}', is: refused}
  - {tool: patch, arguments: '{"path": "p", "oldText": ["a", "c"], "newText": ["b", "d"]}', is: refused}
  - {tool: patch, arguments: '{"edits": {"oldText": "a", "newText": "b", "filePath": "p"}}', want: {path: p, edits: [{oldText: a, newText: b}]}}
  - {tool: patch, arguments: '{"edits": [{"oldText": "a", "newText": "b", "path": "p", "dry_run": "true", "note": "n"}]}', want: {path: p, dry_run: true, edits: [{oldText: a, newText: b, note: n}]}}
  - {tool: patch, arguments: '{"edits": [{"oldText": "a", "newText": "b", "path": "p"}, {"oldText": "c", "newText": "d"}]}', want: {path: p, edits: [{oldText: a, newText: b}, {oldText: c, newText: d}]}}
  - {tool: patch, arguments: '{"edits": [{"oldText": "a", "newText": "b", "path": "p", "dry_run": true}, {"oldText": "c", "newText": "d"}]}', is: refused}
  - {tool: patch, arguments: '{"edits": [{"oldText": "a", "newText": "b", "path": "p", "file_path": "q"}]}', is: refused}
  - {tool: patch, arguments: '{"path": "p", "edits": [{"oldText": "a", "newText": "b", "dry_run": true}]}', is: clean}
  - {tool: trip, arguments: '{"lat": 1}', is: refused}
  - {tool: trip, arguments: '{"from": {"lat": 1}, "lat": 2}', want: {from: {lat: 1}, to: {lat: 2}}}
  - {tool: trip, arguments: '{"from": {"lat": 1}, "lat": 2, "city": "whose?"}', is: refused}
  - {tool: trip, arguments: '{"to": {"lat": 1, "label": "a"}, "legs": [{"stop": "s"}]}', want: {to: {lat: 1}, label: a, legs: [{at: {stop: s}}]}}
  - {tool: trip, arguments: '{"to": {"lat": 1, "label": "a"}, "from": {"lat": 2, "label": "b"}}', is: refused}
  # Markup in values
  - {arguments: '{"content": "ls\n\n</parameter>\n<parameter=path>\nstart.sh\n"}', want: {content: "ls\n", path: start.sh}}
  - {arguments: '{"path": "a.sh\n</parameter>\n<parameter=content>\n\nls\n\n"}', want: {content: "\nls\n", path: a.sh}}
  - {tool: xml, arguments: '{"old": "a</parameter>\n<parameter name=\"timeout\">30", "new": "a</parameter>\n<parameter name=\"timeout\">60"}', is: clean}
  - {tool: xml, arguments: '{"old": "a</parameter>\n  <parameter name=\"timeout\">30", "new": "b"}', is: clean}
  - {tool: xml, arguments: '{"old": "a</parameter>\n<parameter name=\"timeout\">30", "new": "<parameter name=\"x\">"}', is: clean}
  - {tool: xml, arguments: '{"old": "30</parameter>", "new": "60</parameter>"}', is: clean}
  - {tool: xml, arguments: '{"old": "30</parameter>", "new": "<parameter>60</parameter>"}', is: clean}
  - {tool: xml, arguments: '{"old": "a</arg_value>", "new": "say \"b\"</arg_value></tool_call>"}', is: clean}
  - {tool: run, arguments: '{"argv": ["a</arg_value>", "say \"b\"</arg_value></tool_call>"]}', want: {argv: [a, 'say "b"']}}
  - {tool: run, arguments: '{"argv": ["</arg_value>ls"], "timeout": "5</parameter>"}', want: {argv: [ls], timeout: 5}}
  - {arguments: '{"content": "Close it with </arg_value>"}', is: clean}
  - {arguments: '{"content": "end|</parameter>"}', is: clean}
  - {arguments: '{"content": "</arg_value>"}', is: clean}
  - {arguments: '{"content": "one\ntwo</arg_value>"}', is: clean}
  - {arguments: '{"content": "one\ntwo<|\"|>"}', is: clean}
  # Types
  - {tool: run, arguments: '{"argv": "a，b"}', is: refused}
  - {tool: run, arguments: '{"argv": "a、b"}', is: refused}
  - {tool: run, arguments: '{"argv": "<item>a</item><item>b</item>"}', is: refused}
  - {tool: run, arguments: '{"argv": "NULL"}', is: refused}
  - {tool: run, arguments: '{"argv": "undefined"}', is: refused}
  - {arguments: '{"content": 1.10}', want: {content: "1.10"}}
  - {arguments: '{"content": 1e3}', want: {content: "1e3"}}
  - {arguments: '{"content": true}', is: refused}
  - {arguments: '{"content": null}', is: refused}
  - {arguments: '{"content": ["a"]}', is: refused}
  - {arguments: '{"content": {"a": 1.50,  "b": []}}', want: {content: '{"a": 1.50,  "b": []}'}}
  - {arguments: '{"content": {"type": "string", "description": "x"}}', is: refused}
  - {arguments: '{"content": "a", "path": ["p"]}', want: {content: a, path: p}}
  - {arguments: '{"content": "a", "path": "null"}', is: clean}
  - {tool: run, arguments: '{"timeout": "007"}', is: refused}
  - {tool: run, arguments: '{"timeout": "2.5"}', is: refused}
  - {tool: run, arguments: '{"timeout": true}', is: refused}
  - {tool: run, arguments: '{"timeout": "null", "argv": {"item": ["a b", 2]}}', want: {argv: [a b, "2"]}}
  - {tool: rows, arguments: '{"rows": {"ID": "1"}}', want: {rows: [{id: 1}]}}
  - {tool: rows, arguments: '{"rows": {"data": [{"id": 1}]}}', is: refused}
  - {tool: rows, arguments: '{"rows": {"rows": [{"id": 1}]}}', is: refused}
  - {tool: rows, arguments: '{"rows": "[{\"note\": \"say \"hi\" now\"}]}"}', want: {rows: [{note: 'say "hi" now'}]}}
  - {tool: rows, arguments: '{"rows": "[{\"id\": 1}], [{\"id\": 2}]"}', is: refused}
  - {tool: rows, arguments: '{"rows": [null]}', is: refused}
  - {tool: grid, arguments: '{"cells": [1, 2]}', is: refused}
  - {tool: grid, arguments: '{"cells": [[1], "2", "3"]}', is: refused}
  - {tool: grid, arguments: '{"cells": "[1, 2]"}', is: refused}
  - {tool: grid, arguments: '{"cells": {"item": [1, 2]}}', is: refused}
  - {tool: grid, arguments: '{"groups": [{"a": 1}, {"a": 2}]}', is: refused}
  - {tool: grid, arguments: '{"cells": [1, [2, 3], 4]}', want: {cells: [[1], [2, 3], [4]]}}
  - {tool: grid, arguments: '{"cells": ["[1]", "[2]"]}', want: {cells: [[1], [2]]}}
  # Unions and schemas
  - {tool: either, arguments: '{"size": "5", "mode": "AUTO"}', want: {size: 5, mode: auto}}
  - {tool: either, arguments: '{"mode": "7"}', want: {mode: 7}}
  - {tool: either, arguments: '{"mode": "70"}', is: refused}
  - {tool: either, arguments: '{"mixed": "5"}', is: refused}
  - {tool: either, arguments: '{"level": 4}', is: refused}
  - {tool: either, arguments: '{"pet": {"kind": "Cat", "lives": "9"}}', want: {pet: {kind: cat, lives: 9}}}
  - {tool: either, arguments: '{"pet": {"lives": 9}}', is: refused}
  - {tool: tree, arguments: '{"root": {"nodeId": "1", "children": "[{\"node_id\": \"2\"}]"}, "pair": ["1", "true"]}', want: {root: {node_id: 1, children: [{node_id: 2}]}, pair: [1, true]}}
  - {tool: odd, arguments: '{"remote": 1, "regex": "ab", "negated": 1, "one": "a@b.c", "old": 1, "loop": 1}', is: clean}
  - {tool: odd, arguments: '{"old": 0}', is: refused}

  # Parameters of any format that leaked into a value
  - {arguments: '{"content": "a</｜DSML｜parameter>\n<｜DSML｜parameter name=\"path\" string=\"true\">p"}', want: {content: a, path: p}}
  - {arguments: '{"content": "a</arg_value>\n<arg_key>path</arg_key>\n<arg_value>p"}', want: {content: a, path: p}}
  - {arguments: '{"content": "a<|close|>argument<|sep|><|open|>argument key=\"path\" type=\"string\"<|sep|>p"}', want: {content: a, path: p}}
  - {arguments: '{"content": "a</atem:parameter><atem:parameter name=\"path\">p"}', want: {content: a, path: p}}
  - {arguments: '{"content": "a</paramter><parameter name=\"path\">p"}', want: {content: a, path: p}}
  - {arguments: '{"content": "a</｜DSML｜parameter>"}', is: clean}
  - {arguments: '{"content": "a", "path": "p</｜DSML｜parameter>"}', want: {content: a, path: p}}
  - {arguments: '{"content": "a\nb\n<parameter=path>\np"}', is: refused}
  - {arguments: '{"content": "a\n<parameter name=\"path\">p"}', is: clean}
  - {arguments: '{"content": "grep <parameter=path> log"}', is: clean}
  - {arguments: '{"content": "a\n<｜DSML｜parameter name=\"other\">p"}', is: clean}
  - {arguments: '{"content": "a\n<｜DSML｜parameter name=\"path\">p</｜DSML｜parameter>\nis the form."}', is: clean}

  # Quotes that were left in one value, and taken from its twin
  - {arguments: '{"\"path\"": "a", "content": "\"b\""}', is: refused}
  - {arguments: '{"Path": "a", "content": "\"b\""}', want: {path: a, content: '"b"'}}
  - {arguments: '{"\"path\"": "a", "content": "\"b\" or \"c\""}', want: {path: a, content: '"b" or "c"'}}

  # Two readings
  - {tool: run, arguments: "{'argv': ['a' 'b']}", is: refused}
  - {tool: run, arguments: '{"argv": ["a" "b"]}', want: {argv: [a, b]}}
  - {arguments: '{"content": """"a" b""""}', is: refused}
  - {arguments: '{"content": "a"，"path"："p"}', is: refused}
  - {arguments: '{"content": "a"; "path" = "p"}', is: refused}
