"""The subcommands, one to a file."""
