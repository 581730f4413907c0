"""What an application imports. Standard library only, and cloudpickle when a closure needs it."""
