"""bq timed beside its peers."""
