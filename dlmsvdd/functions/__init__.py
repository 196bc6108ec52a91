"""A fitted boundary as a function of arrays or tensors, with no torch. Users' pickles name these modules."""
