"""Tables, figures and self-contained HTML pages. They show results and compute none.

Nothing is imported here, so that printing a table does not load matplotlib.
"""
