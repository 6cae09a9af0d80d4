"""Questions across conversations: their calls, failures and usage, and which of them have changed."""
