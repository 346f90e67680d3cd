"""Config files and the validation of their blocks."""
