"""What operators do to many transactions, or to a participant. The API, the console and the CLI share these."""
