"""From a user's labelled data to a calibrated model, with an account of how good it is."""
