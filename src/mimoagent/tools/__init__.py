"""One engine (shell, files); a catalogue is a thin skin on it."""
