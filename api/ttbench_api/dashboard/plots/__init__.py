"""Figures, as the JSON that plotly.js draws. `static/plots.js` adds the theme."""
