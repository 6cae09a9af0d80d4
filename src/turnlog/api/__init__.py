"""The public classes. The asynchronous ones are written by hand, and `sync/` is generated from them.

An annotation such as `turnlog.Hit` loads its module only when a tool asks for the type. That, and imports
inside methods, spare a program the cost of features that it never uses.
"""
