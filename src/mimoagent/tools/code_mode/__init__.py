"""Code mode: the model writes JavaScript, and the script calls the tools."""
