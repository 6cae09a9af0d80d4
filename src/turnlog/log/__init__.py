"""Each rule of the log, once: events, spans, branches, derivation and the lifecycle of work."""
