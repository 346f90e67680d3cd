"""The files of a task in its sandbox: the baseline, the history that is hidden, and the patch."""
