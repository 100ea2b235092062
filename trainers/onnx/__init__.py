"""Exports a model's network to ONNX, and runs an exported one in ONNX Runtime."""

import os

# ONNX Runtime reports its use unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

GRAPH = "onnx/model.onnx"  # where servers look for it
STATES = "last_hidden_state"
