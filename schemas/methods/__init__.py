"""The settings of each training method."""
