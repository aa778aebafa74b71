"""What every layer needs from Linux: files that change by rename, locks, processes, secrets."""
