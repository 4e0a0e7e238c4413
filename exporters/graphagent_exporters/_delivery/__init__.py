"""What every destination shares: its queue, ledger, sampling, redaction and exit."""
