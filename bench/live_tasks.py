"""Forty one-call tasks. The expected calls are model-labelled."""

TEXT, WHOLE, NUMBER, FLAG = ({"type": t} for t in ("string", "integer", "number", "boolean"))


def _tool(name, description, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def _choice(*members):
    return {"type": "string", "enum": list(members)}


_GROUPS = [
    (
        _tool("set_timer", "Start a timer", minutes={**WHOLE, "minimum": 1}, label=TEXT),
        ("Set a 12 minute timer labelled pasta.", 12, "pasta"),
        ("Start a timer called laundry for forty-five minutes.", 45, "laundry"),
        ("I need a timer for half an hour. Label: bread.", 30, "bread"),
        ("Timer named parking, two hours.", 120, "parking"),
    ),
    (
        _tool("get_weather", "Today's weather", city=TEXT, unit=_choice("celsius", "fahrenheit")),
        ("What is the weather in Lisbon, in celsius?", "Lisbon", "celsius"),
        ("How warm is Denver today? Use Fahrenheit.", "Denver", "fahrenheit"),
        ("Weather for Osaka in degrees C, please.", "Osaka", "celsius"),
        ("Give me Austin's temperature in F.", "Austin", "fahrenheit"),
    ),
    (
        _tool("tag_file", "Add tags to a file", path=TEXT, tags={"type": "array", "items": TEXT}),
        ("Tag notes.md with draft and work.", "notes.md", ["draft", "work"]),
        ("Add the tag urgent to plan.txt.", "plan.txt", ["urgent"]),
        ("Give logo.png the tags brand, final and web.", "logo.png", ["brand", "final", "web"]),
        ("Mark tax.pdf with the tag archive.", "tax.pdf", ["archive"]),
    ),
    (
        _tool(
            "set_light", "Switch a room's light", room=_choice("kitchen", "hall", "study"), on=FLAG
        ),
        ("Turn on the kitchen light.", "kitchen", True),
        ("Lights off in the Study.", "study", False),
        ("It is dark in the hallway, switch the light on.", "hall", True),
        ("Kill the light in the kitchen.", "kitchen", False),
    ),
    (
        _tool("convert", "Convert money", amount=NUMBER, source=TEXT, target=TEXT),
        ("Convert 25.5 EUR to USD.", 25.5, "EUR", "USD"),
        ("How much is 1200 JPY in GBP?", 1200, "JPY", "GBP"),
        ("Change 80 CHF into SEK.", 80, "CHF", "SEK"),
        ("I have 9.99 USD. What is that in CAD?", 9.99, "USD", "CAD"),
    ),
    (
        _tool("track_parcel", "Find a parcel", parcel_id=TEXT),
        ("Where is parcel 48213?", "48213"),
        ("Track AB-7731 for me.", "AB-7731"),
        ("Has 900145 been delivered yet?", "900145"),
        ("Look up the parcel with id X55.", "X55"),
    ),
    (
        _tool("read_lines", "Read part of a file", path=TEXT, first_line=WHOLE, last_line=WHOLE),
        ("Show lines 10 to 20 of main.py.", "main.py", 10, 20),
        ("Read app.js from line 5 through line 9.", "app.js", 5, 9),
        ("Print the first 3 lines of todo.txt.", "todo.txt", 1, 3),
        ("What is on line 42 of server.go?", "server.go", 42, 42),
    ),
    (
        _tool("rate_book", "Rate a book", title=TEXT, stars={**WHOLE, "minimum": 1, "maximum": 5}),
        ("Give Dune four stars.", "Dune", 4),
        ("Rate Emma 2 out of 5.", "Emma", 2),
        ("Ulysses gets the lowest rating.", "Ulysses", 1),
        ("Top marks for Beloved.", "Beloved", 5),
    ),
    (
        _tool(
            "move_robot",
            "Drive to a point",
            to={"type": "object", "properties": {"x": WHOLE, "y": WHOLE}, "required": ["x", "y"]},
        ),
        ("Move the robot to x 3, y 8.", {"x": 3, "y": 8}),
        ("Drive to (0, 15).", {"x": 0, "y": 15}),
        ("Go to the point where x is -2 and y is 4.", {"x": -2, "y": 4}),
        ("Send it back to the origin.", {"x": 0, "y": 0}),
    ),
    (
        _tool(
            "open_ticket", "Open a ticket", project=TEXT, priority=_choice("low", "normal", "high")
        ),
        ("Open a high priority ticket in project atlas.", "atlas", "high"),
        ("New ticket for billing, low priority.", "billing", "low"),
        ("File an urgent ticket in the project checkout.", "checkout", "high"),
        ("Ticket in project docs, medium priority.", "docs", "normal"),
    ),
]

# (tool, prompt, expected arguments), interleaved so that a short run still covers every tool.
TASKS = [
    (
        tool,
        asks[n][0],
        dict(zip(tool["function"]["parameters"]["required"], asks[n][1:], strict=True)),
    )
    for n in range(4)
    for tool, *asks in _GROUPS
]
