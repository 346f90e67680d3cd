"""Only the module paths by which the original is started."""
