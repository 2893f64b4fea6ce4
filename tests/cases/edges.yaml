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
  # Escapes
  - {arguments: '{"content": "it\''s\nfine"}', want: {content: "it's\nfine"}}
  - {arguments: '{"content": "a\vb\0"}', want: {content: 'a\vb\0'}}
  - {arguments: "{'content': 'a\\x41\\0'}", want: {content: "aA\0"}}
  - {arguments: '{"content": "C:\users\new"}', want: {content: 'C:\users\new'}}
  - {arguments: '{"content": "\d+\n"}', is: refused}
  - {arguments: '{"content": "\\server\share"}', is: refused}
  - {arguments: '{"content": "see C:\Work\temp"}', is: refused}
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
  - {arguments: '{"content": hello}', is: refused}
  - {arguments: '{"content": "a", "content": "a"}', want: {content: a}}
  - {arguments: '{"content": "a", "content": "b"}', is: refused}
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
  # Every leaked format
  - {tool: run, want: &five {timeout: 5}, text: "<seed:tool_call><function=run><parameter=timeout>5</parameter></function></seed:tool_call>"}
  - {tool: run, want: *five, text: "<tool_call>run\n<arg_key>timeout</arg_key>\n<arg_value>5</arg_value>\n</tool_call>"}
  - {tool: run, want: *five, text: '[TOOL_CALLS]run{"timeout": 5}'}
  - {tool: run, want: *five, text: '[TOOL_CALLS]run[CALL_ID]a1B2c3D4e[ARGS]{"timeout": 5}'}
  - {tool: run, want: *five, text: '<function=run>{"timeout": 5}</function>'}
  - {tool: run, want: *five, text: '[run(timeout=5)]'}
  - {tool: run, want: *five, text: '<|python_start|>[run(timeout=5)]<|python_end|>'}
  - {tool: run, want: *five, text: '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>run<｜tool▁sep｜>{"timeout": 5}<｜tool▁call▁end｜><｜tool▁calls▁end｜>'}
  - {tool: run, want: *five, text: '<｜DSML｜ calls><｜DSML｜ invoke name="run"><｜DSML｜ parameter name="timeout" string="false">5</｜DSML｜ parameter></｜DSML｜ invoke></｜DSML｜ calls>'}
  - {tool: run, want: *five, text: '<|open|>tools<|sep|><|open|>call tool="run" index="1"<|sep|><|open|>argument key="timeout" type="number"<|sep|>5<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|>'}
  - {tool: run, want: *five, text: '<minimax:tool_call><invoke name="run"><parameter name="timeout">5</parameter></invoke></minimax:tool_call>'}
  - {tool: run, want: *five, text: '<tool_call><invoke name="run"><timeout>5</timeout></invoke></tool_call>'}
  - {tool: run, want: {argv: [a b, c]}, text: ']<]minimax[>[<invoke name="run">]<]minimax[>[<argv>]<]minimax[>[<item>a b]<]minimax[>[</item>]<]minimax[>[<item>c]<]minimax[>[</item>]<]minimax[>[</argv>]<]minimax[>[</invoke>'}
  - {tool: run, want: *five, text: '<|start|>assistant to=functions.run<|channel|>analysis json<|message|>{"timeout": 5}<|call|>'}
  - {tool: run, want: *five, text: '<|channel|>commentary to=functions.run<|message|>{"timeout": 5}'}
  - {tool: run, want: {argv: [a]}, text: '<start_function_call>call:run{argv:[<escape>a<escape>]}<end_function_call>'}
  - {tool: run, want: *five, text: '<|tool_call|>[{"name": "run", "arguments": {"timeout": 5}}]'}
  - {tool: run, want: *five, text: '<function_call> {"name": "run", "arguments": {"timeout": 5}}'}
  - {tool: run, want: [*five, {}], text: "<function_calls>run(timeout=5)\nrun()</function_calls>"}
  - {tool: run, want: *five, text: '<|action_start|><|plugin|>{"name": "run", "parameters": {"timeout": 5}}<|action_end|>'}
  - {tool: run, want: *five, text: '[TOOL_REQUEST]{"name": "run", "arguments": {"timeout": 5}}[END_TOOL_REQUEST]'}
  - {tool: run, want: *five, prose: "Now. ", text: 'Now. functools[{"name": "run", "arguments": {"timeout": 5}}]'}
  # Broken and bare forms
  - {tool: run, want: *five, text: "```json\n{\"tool\": \"run\", \"args\": {\"timeout\": 5}}\n```"}
  - {tool: run, want: *five, text: "```xml\n<tool_call>{\"name\": \"run\", \"arguments\": {\"timeout\": 5}}</tool_call>\n```"}
  - {tool: run, want: *five, text: "<tool_call>\n```json\n{\"name\": \"run\", \"arguments\": {\"timeout\": 5}}\n```\n</tool_call>"}
  - {tool: run, want: *five, text: "```tool_code\nrun(timeout=5)\n```"}
  - {tool: run, want: *five, text: 'run{"timeout": 5}'}
  - {tool: run, want: *five, text: '{"run": {"timeout": 5}}'}
  - {tool: run, want: *five, text: '{"arguments": {"timeout": 5}, "name": "run"}'}
  - {tool: run, want: *five, text: '{"tool_calls": [{"id": "1", "type": "function", "function": {"name": "run", "arguments": "{\"timeout\": 5}"}}]}'}
  - {tool: run, want: *five, text: '<run>{"timeout": 5}</run>'}
  - {tool: run, want: *five, text: '<tool_call>{"name": "run", "arguments": {"timeout": 5}}}</tool_call>'}
  - {tool: run, want: *five, text: '<tool_call>{"name": "run", "timeout": 5}</tool_call>'}
  - {tool: run, want: *five, text: "{\"name\": \"run\", \"arguments\": {\"timeout\": 5}}\n</tool_call>"}
  - {tool: run, want: [*five, {}], text: '{"name": "run", "parameters": {"timeout": 5}}; {"name": "run", "parameters": {}}'}
  - {tool: run, want: [*five, {}], text: "<tool_call>{\"name\": \"run\", \"arguments\": {\"timeout\": 5}}\n<tool_call>{\"name\": \"run\"}</tool_call>"}
  - {tool: run, want: [*five, {}], text: '[TOOL_CALLS]run[ARGS]{"timeout": 5}[TOOL_CALLS]run[ARGS]{}'}
  - {tool: run, want: *five, prose: "<think>a `b</think>\n", text: "<think>a `b</think>\n{\"name\": \"run\", \"input\": {\"timeout\": 5}}"}
  - {tool: run, want: *five, prose: "First.\n\nThen more.", text: "First.\n<tool_call>run(timeout=5)</tool_call>\nThen more."}
  - {tool: run, want: *five, prose: "```\nx\n```\n", text: "```\nx\n```\n<tool_call>run(timeout=5)</tool_call>"}
  - {want: {content: "a </tool_call> b </think>"}, text: '<tool_call>{"name": "write", "arguments": {"content": "a </tool_call> b </think>"}}</tool_call>'}
  - {want: {content: 'print("a")'}, text: '<tool_call>{"name": "write", "arguments": {"content": "print("a")"}}</tool_call>'}
  - {want: {content: "end with </parameter> or </tool_call> here"}, text: "<function=write><parameter=content>end with </parameter> or </tool_call> here</parameter></function>"}
  - {want: {path: p, content: a}, text: "<function=write>\n<parameter=path>\np\n<parameter=content>\na\n</parameter>\n</function>"}
  - {want: {content: "007"}, text: "<function=write><parameter=content>007</parameter>"}
  - {is: refused, text: "<function=write><parameter=content>half a fi"}
  - {is: refused, text: "<function=write><parameter=content>Use <function=run><parameter=timeout>5</parameter></function> so</parameter></function>"}
  - {is: refused, text: "<function=write><parameter=content>a</parameter></function> b</parameter></function>"}
  - {is: refused, text: '<tool_call>{"name": "write", "arguments": {"content": "a"}, "path": "p"}</tool_call>'}
  - {is: refused, text: '<tool_call>{"name": "write", "arguments": {"content": "a"}}, "path": "p"}}</tool_call>'}
  - {is: refused, text: '{"name": "write", "arguments": {"content": "ha'}
  - {is: refused, text: '<|tool_call_start|>[write("a")]<|tool_call_end|>'}
  - {is: refused, text: '<|tool_call_start|>[run(timeout=2+3)]<|tool_call_end|>'}
  - {want: {content: a}, text: '<invoke name="write"><parameter name="content">a</content></invoke>'}
  - {want: {content: "<p>a</p>"}, text: '<invoke name="write"><parameter name="content"><p>a</p></invoke>'}
  - {is: refused, text: '<invoke name="write"><parameter name="content">a</param></invoke>'}
  - {is: refused, text: '<function=write><parameter=content>a</parameter</function>'}
  - {tool: run, want: *five, prose: "Now:\n", text: "Now:\n{\"name\": \"run\", \"arguments\": {\"timeout\": 5}}\n</tool_call>"}
  - {tool: run, want: *five, text: "<tool_call>{\"name\": \"run\", \"arguments\": {\"timeout\": 5}}\n<tool_call>"}
  - {tool: run, want: *five, text: '<function=run{"timeout": 5}</function>'}
  - {tool: run, want: *five, text: "<tool_call>\nfunction=run>\n<parameter=timeout>5</parameter></function>"}
  - {tool: run, want: *five, text: '<tool_call><name>run</name><arguments>{"timeout": 5}</arguments></tool_call>'}
  - {tool: run, want: *five, text: '<tool_call>run({"timeout": 5})</tool_call>'}
  - {tool: run, want: *five, text: '<tool_call>run<arg_key>timeout</arg_key>5</arg_value></tool_call>'}
  - {tool: run, want: *five, text: '<|tool_call>call:run(timeout=5)<tool_call|>'}
  - {tool: run, want: *five, text: '<|DSML|invoke name="run"><|DSML|parameter name="timeout">5</|DSML|parameter></|DSML|invoke>'}
  - {tool: run, want: *five, prose: "Wait.", text: '[TOOL_CALLS]run[ARGS]{"timeout": 5}Wait.'}
  - {is: refused, text: "<function=write><parameter=content>Use <parameter=path>p here</parameter></function>"}
  - {is: refused, text: "<function=write><parameter=content>Use `<parameter=path>p`</parameter></function>"}
  - {is: refused, text: "<function=write><parameter=path>p</parameter><parameter=content></function>"}
  - {is: refused, text: "<tool_call>run<arg_key>timeout</arg_key></tool_call>"}
  - {want: {path: p, content: a}, text: "<function=write><parameter=path>p<parameter=content>a</parameter></function>"}
  - {tool: run, want: *five, prose: "[THINK][TOOL_CALLS]run[ARGS]{} No.[/THINK]", text: '[THINK][TOOL_CALLS]run[ARGS]{} No.[/THINK]run{"timeout": 5}'}
  # Special tokens stripped by the server
  - {tool: run, want: *five, text: 'run[ARGS]{"timeout": 5}'}
  - {tool: run, want: *five, text: 'call:run{timeout:5}'}
  - {tool: run, want: *five, text: 'functions.run:0{"timeout": 5}'}
  - {tool: run, want: *five, text: 'commentary to=functions.run json{"timeout": 5}'}
  - {tool: run, want: *five, text: 'run<arg_key>timeout</arg_key><arg_value>5</arg_value></tool_call>'}
  # Found by fuzzing
  - {arguments: "{\"content\"\x1c: \"a\"}", want: {content: a}}
  - {tool: run, want: *five, prose: "End it with `</think>`", text: "End it with `</think>`<tool_call>run(timeout=5)</tool_call>"}
  - {arguments: "\u2028{\"content\": \"a\"}", want: {content: a}}
  - {want: {content: "a </tool_call> b </think> c"}, text: "<function=write><parameter=content>a </tool_call> b </think> c</parameter></function>"}
  - {tool: run, want: *five, prose: "<tool_call>{\"name\": \"run\"} No.</think>", text: '<tool_call>{"name": "run"} No.</think><tool_call>{"name": "run", "arguments": {"timeout": 5}}</tool_call>'}
  # Text that stays text
  - {is: text, text: 'Write `<tool_call>{"name": "run", "arguments": {}}</tool_call>` to call it.'}
  - {is: text, text: 'You would write <tool_call>{"name": "run", "arguments": {}}</tool_call> to call it.'}
  - {is: text, text: "Like so:\n~~~\n<function=run></function>\n~~~"}
  - {is: text, text: "Like so:\n````md\n```\n<function=run></function>\n```\n````"}
  - {is: text, text: "```\n<function=run></function>\n```\nThat is the format."}
  - {is: text, text: "Perhaps:\n<function=run></function>\nNo.\n</think>\nNothing to run."}
  - {is: text, text: 'The format is <tool_call>{"name": "run", "arguments": {}}</tool_call>.'}
  - {is: text, text: "The log says:\n> <function=run></function>"}
  - {is: text, text: "Like so:\n\n    <function=run></function>"}
  - {is: text, text: "It sends this:\n{\"name\": \"run\", \"arguments\": {}}"}
  - {is: text, text: "<think><function=run></function>"}
  - {is: text, text: "<thinking><function=run></function> No.</thinking>Done."}
  - {is: text, text: "<seed:think><function=run></function>"}
  - {is: text, text: "Perhaps:\n<function=run></function>\nNo.</seed:think>Done."}
  - {is: text, text: "[THINK][TOOL_CALLS]run[ARGS]{} No.[/THINK]Done."}
  - {is: text, text: "<pre><code><function=run></function></code></pre>"}
  - {is: text, text: "<!-- <function=run></function> -->"}
  - {is: text, text: "```python\nrun(timeout=5)\n```"}
  - {is: text, text: 'run(timeout=5) is how you call it.'}
  - {is: text, text: '{"name": "run"}'}
  - {is: text, text: '{"name": "other", "arguments": {}}'}
  - {is: text, text: '{"name": "run", "parameters": {"type": "object", "properties": {}}}'}
  - {is: text, text: '{"name": "run", "description": "Runs", "parameters": {}}'}
  - {is: text, text: "import functools\nif a < b[0]: f"}
