"""What belongs to a user's project and not to one file: its settings, files and baseline."""
