"""One module for each subcommand: parse, call, print. Heavy imports wait for the call."""
