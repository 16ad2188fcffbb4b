"""Paired experiments and bisections, as pure functions. Nothing here touches SQL."""
