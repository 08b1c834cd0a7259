"""Every command and every kind of call, on inputs of three sizes."""
