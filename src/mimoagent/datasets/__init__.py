"""Rows become tasks; each dataset type sets its sandbox up and grades it."""
