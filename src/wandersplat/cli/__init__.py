"""The command line: it parses arguments, calls `wandersplat.api`, and prints."""
