"""A PDF only says where its letters stand. These modules find its lines and paragraphs."""
