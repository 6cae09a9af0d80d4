"""What a redaction erases, as pure functions of a log.

`naming` turns the ids that a caller gave into events, `reach` finds all that copies those events or was made
from them, and `traces` and `copies` recognise their text where no header points to it.
"""
