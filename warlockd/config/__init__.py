"""Settings, declared once, and the loading of config files."""
