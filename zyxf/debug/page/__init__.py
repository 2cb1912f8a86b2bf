"""The page of `visualize`: what it measures and holds. `assets/` has what runs in the browser."""
