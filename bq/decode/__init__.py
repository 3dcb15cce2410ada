"""From text to summaries."""
