"""Pure commands: a state and arguments in, events and a value out."""
