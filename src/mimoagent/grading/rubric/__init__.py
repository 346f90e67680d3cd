"""Grading by a rubric: a judge agent inspects the work, and its verdicts become a reward."""
