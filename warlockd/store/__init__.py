"""The history and the task store. All SQL is here."""
