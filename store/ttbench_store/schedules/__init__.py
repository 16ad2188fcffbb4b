"""Schedules, their firings, and the explanations of the changes that they find."""
