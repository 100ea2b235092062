"""The Arrow schemas of the files that stages write."""
