"""What the training studies share: a grid of runs in a folder, resumed, scored and compared."""
