"""The command line's arguments and output. Commands import what they need when they run."""
