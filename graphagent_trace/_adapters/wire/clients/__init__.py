"""One module for each HTTP client. Each only translates between its client and an `Exchange`."""
