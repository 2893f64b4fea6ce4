"""The toolmend proxy. It is used through the `toolmend` command: nothing here is a public API."""
