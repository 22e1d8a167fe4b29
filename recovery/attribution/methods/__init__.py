"""The methods that ask a judge, one to a file. Each is a function from `Hearing` to `Opinion`."""
