"""The one fit: a described machine, its figures, and least squares in turns with the timer."""
