"""What runs in the app's own interpreter: the template, its runners, and `current()`.

Standard library only, and as little of it as will do: whatever a template imports, every fork pays for.
It is loaded by path under a private name, beside any warlockd that the app has, so imports are relative.
"""
