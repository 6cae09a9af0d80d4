"""The methods of `AsyncConversation`, one base class for each topic."""
