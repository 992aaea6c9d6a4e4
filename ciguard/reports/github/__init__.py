"""What the action shows on GitHub, beyond the Markdown report."""
