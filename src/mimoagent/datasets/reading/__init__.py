"""The readers behind `load_tasks`: each source yields entries, and the selected ones become tasks."""
