"""Real removal: of text by redaction, or of whole conversations."""
