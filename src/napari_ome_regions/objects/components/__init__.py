"""A mask or a prediction as one id per connected object."""
