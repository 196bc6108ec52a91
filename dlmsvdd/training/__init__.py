"""From a data set to a calibrated model."""
